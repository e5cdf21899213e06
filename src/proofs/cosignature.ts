/** A witness's signature on a tree head (c2sp.org/tlog-cosignature). */
import { verify } from 'node:crypto';
import { NoteError, signaturesBy, unverifiedText, type Verifier } from './signed-note.js';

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
