/** Signs the provenance of a completed run's outputs, and records each envelope. */
import { basename } from 'node:path';
import { TritiumError } from '../errors.js';
import { canonicalJson } from '../events/canonical.js';
import type { FileDigest } from '../events/values.js';
import { describeDifference } from '../evidence/comparison.js';
import { bothDigestsOf, DoubleHasher, matchingDigest } from '../evidence/files.js';
import { isShortLived } from '../platform/files/junk.js';
import { joinUnnormalised, statIfPresent } from '../platform/files/paths.js';
import { folderGone, isFolder } from '../platform/run-folder.js';
import {
  provenanceOf,
  STATEMENT_PAYLOAD_TYPE,
  type StatementSubject,
} from '../projections/history/provenance.js';
import { sealedOutputs } from '../projections/run/evidence.js';
import { keyAt } from '../projections/run/keys.js';
import { EMPTY_FILE, filesOf } from '../projections/run/listings.js';
import { ownsItsFiles, standingOutcome, type RunState } from '../projections/run/state.js';
import { sealEnvelope } from '../proofs/dsse.js';
import type { RunContext } from './context.js';

export function isAttestable(run: RunState): boolean {
  return standingOutcome(run) === 'completed' && ownsItsFiles(run);
}

/** Hashes a sealed file with both algorithms in one pass, so that the SHA-256 is of the bytes that the ledger names. */
async function hashSubject(run: RunState, file: FileDigest): Promise<StatementSubject> {
  const path = joinUnnormalised(run.folder, file.path);
  // An empty lock file may be deleted after the seal, but its digests are known anyway.
  const isEmptyLock = file.digest === EMPTY_FILE && isShortLived(basename(file.path), true);
  const absent = isEmptyLock ? new DoubleHasher().digests() : undefined;
  const digest = statIfPresent(path)?.isFile() ? await bothDigestsOf(path) : absent;
  const found = digest ? matchingDigest(file.digest, digest) : null;
  if (digest && found === file.digest) return { name: file.path, digest };
  const difference = describeDifference({ path, expected: file.digest, found });
  throw new TritiumError('altered', `the sealed output ${difference}; put it back to have it attested`);
}

/** Attests each sealed output that the current key has not attested yet. */
export async function attestRun({ ledger, run, plan }: RunContext): Promise<void> {
  if (!isFolder(run.folder)) throw folderGone(run.folder);
  for (const output of sealedOutputs(run)) {
    const previous = run.attestations.get(output.path);
    if (previous && keyAt(ledger.state, previous.seq) === ledger.signer.verifierKey) continue;
    const subjects = [];
    for (const file of filesOf(output, ledger.store.blobs.json)) subjects.push(await hashSubject(run, file));
    if (subjects.length === 0) continue;
    const { stage, path, digest } = output;
    const statement = provenanceOf({ ledger: ledger.signer.name, run, plan, stage }, subjects);
    const signed = sealEnvelope(STATEMENT_PAYLOAD_TYPE, Buffer.from(canonicalJson(statement)), ledger.signer);
    const envelope = ledger.store.blobs.put(canonicalJson(signed));
    ledger.append(run, [{ type: 'run.attested', data: { stage, path, digest, envelope } }]);
  }
}
