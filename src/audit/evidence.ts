/** Reads every byte of a run's inputs, sealed outputs and live checkpoints. No cache is used. */
import { statSync } from 'node:fs';
import { join, posix } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { errorCode } from '../errors.js';
import type { FrozenPlan } from '../events/frozen-plan.js';
import type { FileDigest } from '../events/values.js';
import { describeDifference, differenceOf, Surveyor, type Difference } from '../evidence/comparison.js';
import { readRange } from '../formats/bytes.js';
import type { EventStore } from '../ledger/store.js';
import { contains, entryExists, joinUntidied } from '../platform/files/paths.js';
import { algorithmOf, digestFile } from '../platform/hashing/digest.js';
import { launchFiles } from '../platform/run-folder.js';
import { liveCheckpointFiles, liveInputs, sealedOutputs } from '../projections/run/evidence.js';
import { policyOf } from '../projections/run/policy.js';
import { planOf, stageState } from '../projections/run/rules.js';
import { openLaunches, ownsItsFiles, type RunState } from '../projections/run/state.js';
import type { Problem, Read } from './findings.js';

/** How long a running stage gets to report a checkpoint that it has just overwritten. */
const REPORTING_MS = 1000;

type Subject = 'input' | 'output' | 'checkpoint';

export interface EvidenceCheck {
  readonly store: EventStore;
  /** Its `folder` is where the files are now. */
  readonly run: RunState;
  /** The run as the newest commit has it. */
  readonly newest: () => RunState;
}

export interface EvidenceResult extends Read {
  readonly problems: Problem[];
  readonly unsettled: string[];
}

const SEARCHED_BYTES = 1 << 20;

function named(run: RunState, subject: Subject): readonly FileDigest[] {
  if (subject === 'input') return liveInputs(run);
  return subject === 'output' ? sealedOutputs(run) : liveCheckpointFiles(run);
}

async function digestIfPresent(path: string, like: string): Promise<string | null> {
  try {
    return await digestFile(path, algorithmOf(like));
  } catch (error) {
    if (['ENOENT', 'ENOTDIR', 'EISDIR'].includes(errorCode(error) ?? '')) return null;
    throw error;
  }
}

function unreadSpoolsName(run: RunState, digest: string): boolean {
  return openLaunches(run).some(({ launch, spoolOffset }) => {
    const { spool } = launchFiles(run, launch);
    // A flooded spool may be longer than any buffer.
    for (let offset = spoolOffset; entryExists(spool); offset += SEARCHED_BYTES) {
      const bytes = readRange(spool, offset, SEARCHED_BYTES + digest.length);
      if (bytes.includes(digest)) return true;
      if (bytes.length <= SEARCHED_BYTES) break;
    }
    return false;
  });
}

/**
 * A user's stage may save over its one checkpoint, and be stopped before it reports that. The daemon's own
 * recipes never do, and neither does a stage that has several.
 */
function mayBeWrittenInPlace(run: RunState, plan: FrozenPlan, file: FileDigest & { stage: string }): boolean {
  if (!policyOf(plan).overwritesCheckpoints || stageState(run, file.stage).checkpoints.length > 1)
    return false;
  const path = join(run.folder, file.path);
  const changedAt = (entryExists(path) && statSync(path, { throwIfNoEntry: false })?.ctimeMs) || Infinity;
  return plan.stages
    .filter(({ name, keep }) => name === file.stage || keep.some((folder) => contains(folder, file.path)))
    .map(({ name }) => stageState(run, name))
    .some(({ state, lastEndedAt }) => state === 'running' || Math.floor(changedAt) <= (lastEndedAt ?? 0));
}

export async function verifyEvidence({ store, run, newest }: EvidenceCheck): Promise<EvidenceResult> {
  const result: EvidenceResult = { files: 0, bytes: 0, unchecked: [], problems: [], unsettled: [] };
  /** The daemon may have pruned or replaced the file since the replay. */
  const stillNamed = (subject: Subject, { path, digest }: FileDigest): boolean => {
    const now = newest();
    return (
      ownsItsFiles(now) && named(now, subject).some((file) => file.path === path && file.digest === digest)
    );
  };
  const report = (subject: Subject, difference: Difference): void => {
    const path = joinUntidied(run.folder, difference.path);
    const kind = difference.found === null ? 'missing' : 'altered';
    const message = `the ${subject} ${describeDifference({ ...difference, path })}`;
    result.problems.push({ subject, kind, run: run.id, path, seq: null, message });
  };

  const plan = planOf(run, store.blobs.json);
  const surveyor = new Surveyor(run.folder, plan.ignore, undefined, { run, blobs: store.blobs });
  for (const [subject, all] of [
    ['input', liveInputs(run)],
    ['output', sealedOutputs(run)],
  ] as const) {
    for (const recorded of all) {
      const measured = await surveyor[subject](recorded.path);
      result.files += measured?.entries.filter(({ kind }) => kind === 'file').length ?? 0;
      result.bytes += measured?.bytes ?? 0;
      for (const { path, reason } of measured?.unchecked ?? [])
        result.unchecked.push({ path: posix.join(recorded.path, path), reason });
      const difference = differenceOf(recorded, measured, store.blobs);
      if (difference && stillNamed(subject, recorded)) report(subject, difference);
    }
  }

  for (const file of liveCheckpointFiles(run)) {
    const path = join(run.folder, file.path);
    const found = await digestIfPresent(path, file.digest);
    result.files += found === null ? 0 : 1;
    result.bytes += statSync(path, { throwIfNoEntry: false })?.size ?? 0;
    if (found === file.digest) continue;
    const running = openLaunches(run).length > 0;
    if (running) await sleep(REPORTING_MS);
    // Spools are read before the ledger, so a line cannot slip from one to the other unseen.
    const announced = found !== null && unreadSpoolsName(run, found);
    if (announced || !stillNamed('checkpoint', file)) continue;
    const changing = running && (await digestIfPresent(path, file.digest)) !== found;
    if (changing || mayBeWrittenInPlace(run, plan, file)) result.unsettled.push(path);
    else report('checkpoint', { path: file.path, expected: file.digest, found });
  }
  return result;
}
