/** Reads every byte of a run's sealed outputs and live checkpoints, with no cache. */
import { statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { FileDigest } from '../../events/values.js';
import { differenceOf } from '../../evidence/comparison.js';
import { readRange } from '../../formats/bytes.js';
import { contains, entryExists } from '../../platform/files/paths.js';
import { launchFiles } from '../../platform/run-folder.js';
import { liveCheckpointFiles, sealedOutputs } from '../../projections/run/evidence.js';
import { policyOf } from '../../projections/run/policy.js';
import { stageState } from '../../projections/run/rules.js';
import { openLaunches, type RunState } from '../../projections/run/state.js';
import type { FileCheck } from './file-check.js';
import { readFile } from './readings.js';

/** How long a running stage gets to report a checkpoint that it has just overwritten. */
const REPORTING_MS = 1000;
const SPOOL_CHUNK_BYTES = 1 << 20;

function isInUnreadSpool(run: RunState, digest: string): boolean {
  return openLaunches(run).some(({ launch, spoolOffset }) => {
    const { spool } = launchFiles(run, launch);
    // A flooded spool may be too large to read at once.
    for (let offset = spoolOffset; entryExists(spool); offset += SPOOL_CHUNK_BYTES) {
      const bytes = readRange(spool, offset, SPOOL_CHUNK_BYTES + digest.length);
      if (bytes.includes(digest)) return true;
      if (bytes.length <= SPOOL_CHUNK_BYTES) break;
    }
    return false;
  });
}

/**
 * Whether the stage may have overwritten its only checkpoint, and been stopped before reporting that. Recipes never do
 * so, and neither does a stage with several checkpoints.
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

export async function checkOutputs(check: FileCheck): Promise<void> {
  const { run, audit } = check;
  const scanner = check.scannerIn(run.folder);
  for (const output of sealedOutputs(run)) {
    const measured = await scanner.output(output.path);
    check.countMeasured(output.path, measured);
    const difference = differenceOf(output, measured, audit.store.blobs);
    if (difference && check.isStillRecorded('output', output)) check.addProblem('output', difference);
  }
}

/** Returns the paths that differ from the ledger because their stage may have overwritten them. */
export async function checkCheckpoints(check: FileCheck): Promise<string[]> {
  const { run, plan } = check;
  const unsettled: string[] = [];
  for (const file of liveCheckpointFiles(run)) {
    const path = join(run.folder, file.path);
    const reading = await readFile(path, file.digest);
    const digest = reading?.digest ?? null;
    if (reading) check.count(reading.bytes);
    if (digest === file.digest) continue;
    const running = openLaunches(run).length > 0;
    if (running) await sleep(REPORTING_MS);
    // Spools are read before the ledger, so a line that moves from a spool to the ledger meanwhile is still seen.
    const announced = digest !== null && isInUnreadSpool(run, digest);
    if (announced || !check.isStillRecorded('checkpoint', file)) continue;
    const changing = running && (await readFile(path, file.digest))?.digest !== reading?.digest;
    if (changing || mayBeWrittenInPlace(run, plan, file)) unsettled.push(path);
    else check.addProblem('checkpoint', { path: file.path, expected: file.digest, found: digest });
  }
  return unsettled;
}
