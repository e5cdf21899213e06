import type { Command } from 'commander';
import { withHeads, type Heads } from '../../../audit/heads.js';
import { headProblem, readKeptHead } from '../../../audit/trust.js';
import { TritiumError } from '../../../errors.js';
import { Home } from '../../../platform/home.js';
import {
  checkConsistency,
  checkInclusion,
  leafHash,
  proveConsistency,
  proveInclusion,
} from '../../../proofs/merkle.js';
import { consistencyProofText, inclusionProofText } from '../../../proofs/tree-head.js';
import { printResult, wholeNumber, type JsonFlag } from '../../shared/io.js';

interface Proof {
  readonly hashes: Buffer[];
  readonly text: string;
}

function headMismatch(): TritiumError {
  return new TritiumError(
    'altered',
    "the ledger's events do not match its signed head; `tritium verify` names the first bad one",
  );
}

function inclusionProof(seq: number, { store, head, hashOf }: Heads): Proof {
  const [row] = seq <= head.size ? store.rows({ after: seq - 1, through: seq }) : [];
  if (!row)
    throw new TritiumError('input', `the signed head covers events 1 to ${head.size}; name one of them`);
  const index = seq - 1;
  const hashes = proveInclusion({ index, size: head.size }, hashOf);
  if (!checkInclusion({ index, hash: leafHash(row.body) }, head, hashes)) throw headMismatch();
  return { hashes, text: inclusionProofText({ index, body: row.body }, hashes, head) };
}

function consistencyProof(path: string, { replayed, head, hashOf }: Heads): Proof {
  const older = readKeptHead(path).head;
  const rootAt = (end: number): Buffer => hashOf({ start: 0, end });
  const cause = headProblem(older, { state: replayed.state, size: head.size, rootAt });
  if (cause !== undefined)
    throw new TritiumError('altered', `the ledger does not extend the head in ${path}: ${cause}`);
  const hashes = proveConsistency({ older: older.size, newer: head.size }, hashOf);
  if (!checkConsistency({ older, newer: head }, hashes)) throw headMismatch();
  return { hashes, text: consistencyProofText(older.size, hashes, head) };
}

async function prove(seq: number | undefined, flags: JsonFlag & { readonly anchor?: string }): Promise<void> {
  const { anchor } = flags;
  if ((seq === undefined) === (anchor === undefined))
    throw new TritiumError('input', "name either an event's seq or an earlier head with --anchor");
  const { hashes, text } = await withHeads(new Home(), (heads) =>
    anchor === undefined ? inclusionProof(seq ?? 0, heads) : consistencyProof(anchor, heads),
  );
  printResult(flags, { hashes: hashes.map((hash) => hash.toString('base64')), text }, () => text.trimEnd());
}

export const examples = ['audit prove 120', 'audit prove --anchor monday.head'];

export function define(command: Command): void {
  command
    .argument('[seq]', 'the event whose inclusion to prove', wholeNumber)
    .option('--anchor <file>', 'prove instead that it extends this earlier head')
    .action(prove);
}
