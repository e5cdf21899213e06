/** Signs the provenance of a completed run's outputs, and records each envelope. */
import { basename } from 'node:path';
import { TritiumError } from '../errors.js';
import { canonicalJson } from '../events/canonical.js';
import type { FileDigest } from '../events/values.js';
import { describeDifference } from '../evidence/comparison.js';
import { Displacements, isSuperseded } from '../evidence/displacement.js';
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
  return standingOutcome(run) === 'completed' && (ownsItsFiles(run) || isSuperseded(run));
}

/** Hashes a sealed file with both algorithms in one pass, so that the SHA-256 is of the bytes that the ledger names. */
export async function hashSubject(
  file: FileDigest,
  path: string,
  purpose: 'attested' | 'signed',
): Promise<StatementSubject> {
  // An empty lock file may be deleted after the seal, but its digests are known anyway.
  const isEmptyLock = file.digest === EMPTY_FILE && isShortLived(basename(file.path), true);
  const absent = isEmptyLock ? new DoubleHasher().digests() : undefined;
  const digest = statIfPresent(path)?.isFile() ? await bothDigestsOf(path) : absent;
  const found = digest ? matchingDigest(file.digest, digest) : null;
  if (digest && found === file.digest) return { name: file.path, digest };
  const difference = describeDifference({ path, expected: file.digest, found });
  throw new TritiumError('altered', `the sealed output ${difference}; put it back to have it ${purpose}`);
}

/** Attests each sealed output that the current key has not attested yet. */
export async function attestRun({ ledger, run, plan }: RunContext): Promise<void> {
  if (!isFolder(run.folder)) throw folderGone(run.folder);
  const displacement = new Displacements(ledger.state, ledger.store).of(run);
  const locate = (path: string): string => displacement?.locate(path) ?? joinUnnormalised(run.folder, path);
  const lost = new Map(
    displacement?.outputs().flatMap(({ path, state, now }) => (now ? [] : [[path, state]])),
  );
  for (const output of sealedOutputs(run)) {
    const previous = run.attestations.get(output.path);
    if (previous && keyAt(ledger.state, previous.seq) === ledger.signer.verifierKey) continue;
    if (lost.has(output.path)) {
      const fate = lost.get(output.path) === 'pruned' ? 'deleted by `tritium gc`' : 'deleted or replaced';
      throw new TritiumError(
        'unestablished',
        `the output ${output.path} of run ${run.id} was ${fate} after a later run took its place, so it cannot be attested`,
      );
    }
    const subjects = [];
    for (const file of filesOf(output, ledger.store.blobs.json))
      subjects.push(await hashSubject(file, locate(file.path), 'attested'));
    if (subjects.length === 0) continue;
    const { stage, path, digest } = output;
    const statement = provenanceOf({ ledger: ledger.signer.name, run, plan, stage }, subjects);
    const signed = sealEnvelope(STATEMENT_PAYLOAD_TYPE, Buffer.from(canonicalJson(statement)), ledger.signer);
    const envelope = ledger.store.blobs.put(canonicalJson(signed));
    ledger.append(run, [{ type: 'run.attested', data: { stage, path, digest, envelope } }]);
  }
}
