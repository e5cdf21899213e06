/** Signed tree heads, in the form of c2sp.org/tlog-checkpoint, and proofs in that of c2sp.org/tlog-proof. */
import { verify } from 'node:crypto';
import type { SizedRoot } from './merkle.js';
import { NoteError, signaturesBy, unverifiedText, type Signer, type Verifier } from './signed-note.js';

export interface TreeHead extends SizedRoot {
  /** The ledger's name. */
  readonly origin: string;
  /** The checkpoint with all of its signatures. */
  readonly note: string;
}

export function signTreeHead({ size, root }: SizedRoot, signer: Signer): TreeHead {
  const note = signer.sign(`${signer.name}\n${size}\n${root.toString('base64')}\n`);
  return { origin: signer.name, size, root, note };
}

/** Parses a tree head without checking its signature, since the valid key depends on the size. */
export function parseTreeHead(note: string): TreeHead {
  const [, origin, size, root] =
    /^(\S+)\n([1-9]\d{0,14})\n([A-Za-z0-9+/]{42}[AEIMQUYcgkosw048]=)\n$/.exec(unverifiedText(note)) ?? [];
  if (origin === undefined || root === undefined) throw new NoteError('it is not a signed tree head');
  return { origin, size: Number(size), root: Buffer.from(root, 'base64'), note };
}

function hashLines(hashes: readonly Buffer[]): string {
  return hashes.map((hash) => `${hash.toString('base64')}\n`).join('');
}

/** Formats an inclusion proof. The event's body goes in `extra`, so that the proof is self-contained. */
export function inclusionProofText(
  leaf: { index: number; body: Buffer },
  proof: readonly Buffer[],
  head: TreeHead,
): string {
  const opening = `c2sp.org/tlog-proof@v1\nextra ${leaf.body.toString('base64')}\nindex ${leaf.index}\n`;
  return `${opening}${hashLines(proof)}\n${head.note}`;
}

/** Formats a consistency proof as the body of a witness's `add-checkpoint` request. */
export function consistencyProofText(older: number, proof: readonly Buffer[], head: TreeHead): string {
  return `old ${older}\n${hashLines(proof)}\n${head.note}`;
}

/** A witness's signature on a tree head (c2sp.org/tlog-cosignature). */

const TIME_BYTES = 8;
const SIGNATURE_BYTES = 64;

export interface Cosignature {
  readonly line: string;
  /** When the witness had seen no larger tree, in UTC milliseconds. */
  readonly at: number;
}

/** Returns this witness's cosignature on the note, if any. Throws if one of them is invalid. */
export function cosignatureOn(note: string, witness: Verifier): Cosignature | undefined {
  const checked = signaturesBy(note, witness).map(({ line, signature }) => {
    const seconds = signature.length === TIME_BYTES + SIGNATURE_BYTES ? signature.readBigUInt64BE() : 0n;
    const message = Buffer.from(`cosignature/v1\ntime ${String(seconds)}\n${unverifiedText(note)}`);
    if (!verify(null, message, witness.key, signature.subarray(TIME_BYTES))) {
      throw new NoteError(`the cosignature of ${witness.name} does not match its text`);
    }
    return { line, at: Number(seconds) * 1000 };
  });
  return checked.at(-1);
}
