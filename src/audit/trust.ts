/** Checks against what the auditor supplies: a trusted key, heads kept earlier, and a witness policy. */
import { existsSync } from 'node:fs';
import { TritiumError } from '../errors.js';
import { readPolicy } from '../ledger/witness-records.js';
import { readNote, readSettings } from '../platform/files/text.js';
import { keyAt } from '../projections/run/keys.js';
import type { LedgerState } from '../projections/run/state.js';
import type { Policy } from '../proofs/policy.js';
import { NoteError, noteProblem, openNote, parseVerifier } from '../proofs/signed-note.js';
import { ANCHOR } from '../proofs/statements.js';
import { parseTreeHead, type TreeHead } from '../proofs/tree-head.js';
import { report, type Verification } from './findings.js';

export interface TrustOptions {
  /** A verifier key, or a file that holds one. */
  readonly key?: string;
  /** Files that hold signed heads. */
  readonly anchor?: readonly string[];
  /** A file in the form of c2sp.org/tlog-policy. */
  readonly policy?: string;
}

export interface KeptHead {
  readonly path: string;
  readonly head: TreeHead;
}

export interface Trust {
  /** The trusted keys. One match is enough. */
  readonly keys: readonly string[];
  readonly kept: readonly KeptHead[];
  readonly policy?: Policy;
}

/** What is needed of a ledger or a bundle to check a head against it. */
export interface LogView {
  readonly state: LedgerState;
  readonly size: number;
  /** Undefined where a bundle holds too little to tell. */
  rootAt(size: number): Buffer | undefined;
}

export function readKey(given: string, flag = '--key'): string {
  const isFile = existsSync(given);
  const key = (isFile ? readSettings(given, 'key') : given).trim();
  const problem = noteProblem(() => parseVerifier(key));
  if (problem === undefined) return key;
  // Every key has a plus sign, so a word without one was meant as a path.
  const cause =
    !isFile && !given.includes('+')
      ? `there is no file ${given}`
      : key.startsWith('-----BEGIN')
        ? "this is a PEM key, such as model_signing takes, and not the ledger's"
        : problem;
  throw new TritiumError(
    'input',
    `${flag}: ${cause}; give what \`tritium audit key\` prints, or a file that holds it`,
  );
}

export function readKeptHead(path: string): KeptHead {
  const note = readNote(path, 'signed head');
  try {
    return { path, head: parseTreeHead(note.startsWith('tritium anchor ') ? ANCHOR.open(note).head : note) };
  } catch (error) {
    if (!(error instanceof NoteError)) throw error;
    throw new TritiumError('input', `${path}: ${error.message}; give what \`tritium audit anchor\` printed`);
  }
}

export function readTrust({ key, anchor = [], policy: path }: TrustOptions): Trust {
  const policy = path === undefined ? undefined : readPolicy(path);
  const keys = key === undefined ? (policy?.logs ?? []) : [readKey(key)];
  return { keys, kept: anchor.map(readKeptHead), policy };
}

/** Returns why the log does not extend this head, if so. A root that is unavailable is not compared. */
export function headProblem(head: TreeHead, log: LogView): string | undefined {
  const { state, size } = log;
  if (head.origin !== state.identity?.ledger)
    return `it is ledger ${String(state.identity?.ledger)}, but the head is of ledger ${head.origin}`;
  if (head.size > size) return `it ends at event ${size}, but a head of ${head.size} events was signed`;
  const unsigned = noteProblem(() => openNote(head.note, keyAt(state, head.size) ?? ''));
  if (unsigned !== undefined) return `the head is not signed by the key for event ${head.size}: ${unsigned}`;
  if (log.rootAt(head.size)?.equals(head.root) === false)
    return `its first ${head.size} events are not the ones that were signed`;
  return undefined;
}

/** Checks that the trusted key or its successor signed; anyone can merely name it. Call once `found.signed` is set. */
export function checkPinnedKey(found: Verification, { keys }: Trust, state: LedgerState): void {
  if (keys.length === 0) {
    found.not_established.push(
      'No --key was given, so the signatures were checked only against a key that the files themselves name.',
    );
    return;
  }
  const pinned = state.keys.find(({ key }) => keys.includes(key));
  found.key_pinned = pinned !== undefined && found.signed >= pinned.from;
  if (found.key_pinned) return;
  const { ledger, reason } = state.identity?.succeeds ?? {};
  if (!pinned && keys.some((key) => parseVerifier(key).name === ledger)) {
    const message = `the trusted key is of ledger ${String(ledger)}, which was declared lost ("${String(reason)}"); whether to trust its successor's key ${String(keyAt(state))} is yours to decide`;
    return report(found, { subject: 'key', kind: 'unproven', message });
  }
  const message = pinned
    ? `no signature by ${pinned.key}, or by a key that it endorsed, covers this ledger`
    : `this ledger's key is ${String(keyAt(state))}, and the trusted key ${keys.join(' or ')} was never one of its keys${found.bundle ? ' (a bundle lacks keys that were added after its export)' : ''}; check that you gave the right key, and if so, do not trust this ${found.bundle ? 'bundle' : 'ledger'}`;
  report(found, { subject: 'key', message });
}

/** Returns why even an honest log could not show that it extends this head, if so. */
function whyUnprovable({ path, head }: KeptHead, log: LogView, isBundle: boolean): string | undefined {
  const { identity } = log.state;
  if (identity?.succeeds && identity.ledger !== head.origin && identity.succeeds.ledger === head.origin) {
    return `the head in ${path} is of ledger ${head.origin}, which was declared lost ("${identity.succeeds.reason}"); its successor cannot extend it`;
  }
  if (!isBundle || head.origin !== identity?.ledger) return undefined;
  if (head.size > log.size) {
    return `the head in ${path} has ${head.size} events and the bundle only ${log.size}; ask for a new export: if that is also too short, the ledger was cut`;
  }
  return log.rootAt(head.size)
    ? undefined
    : `the bundle has no proof for a head of ${head.size} events; ask for an export with \`--anchor\` and that head`;
}

/** Returns the heads that the log extends. */
export function checkKeptHeads(found: Verification, { kept }: Trust, log: LogView): TreeHead[] {
  const isBundle = found.bundle !== null;
  return kept.flatMap(({ path, head }) => {
    const unprovable = whyUnprovable({ path, head }, log, isBundle);
    const cause = unprovable === undefined ? headProblem(head, log) : undefined;
    if (unprovable !== undefined)
      report(found, { subject: 'anchor', kind: 'unproven', path, message: unprovable });
    if (cause !== undefined) {
      const message = `the ${isBundle ? 'bundle' : 'ledger'} does not extend the head in ${path}: ${cause}`;
      report(found, { subject: 'anchor', path, message });
    }
    if ((unprovable ?? cause) !== undefined) return [];
    found.extends = Math.max(found.extends ?? 0, head.size);
    return [head];
  });
}

/** Notes which events the key's holder could have rewritten unnoticed. */
export function noteKeyHolderRisk(found: Verification): void {
  const covered = Math.max(found.extends ?? 0, found.witnessed);
  if (covered >= found.hash_linked) return;
  found.not_established.push(
    `Whoever holds the ledger's key could have rewritten or cut ${covered > 0 ? `the events after ${covered}` : 'it'}: only a head kept elsewhere (--anchor), or a witness, would show that.`,
  );
}
