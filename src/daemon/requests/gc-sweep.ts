/** Deletes what the ledger says that a `gc` has pruned. Finishing one that was cut short is the same code. */
import { rmSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import type { FileDigest } from '../../events/values.js';
import type { EventData } from '../../events/vocabulary.js';
import type { Garbage } from '../../evidence/gc/garbage.js';
import type { Names } from '../../evidence/gc/names.js';
import { stampAt, type Recovery } from '../../evidence/gc/recovery.js';
import { removeEmptyParents } from '../../evidence/recovery-folder.js';
import { removeIfEmpty, syncPath } from '../../platform/files/durable.js';
import { onDisk } from '../../platform/files/names.js';
import { entryExists, joinUntidied, pathIdentity } from '../../platform/files/paths.js';
import { RECOVERY_FOLDER } from '../../platform/run-folder.js';
import type { RunContext } from '../context.js';
import { isAsRecorded, removeFiles, savedFiles } from '../integrity/set-aside.js';

interface Sweep extends RunContext {
  readonly names: Names;
  readonly recovery: Recovery;
  /** What was pruned after this seq has only just been read, and is not read again. */
  readonly checkedAfter: number;
}

/** After a crash there has been time for anything to change, or for another run to name it. */
async function mayGo(
  { run, names, checkedAfter }: Sweep,
  seq: number,
  kind: Garbage['kind'],
  file: FileDigest,
): Promise<boolean> {
  if (names.objection(run, kind, file.path) !== undefined) return false;
  return seq > checkedAfter || isAsRecorded(run, file);
}

async function sweepCheckpoint(
  sweep: Sweep,
  seq: number,
  dropped: EventData<'checkpoint.dropped'>,
): Promise<void> {
  const stage = sweep.run.stages.get(dropped.stage);
  const files: FileDigest[] = [];
  for (const file of savedFiles(sweep.ledger.store, dropped.checkpoint))
    if (await mayGo(sweep, seq, 'checkpoint', file)) files.push(file);
  if (stage) removeFiles(sweep, stage, files);
  await yieldToLoop();
}

/** Each file is judged again, so one that has been put there or changed since stays. */
async function sweepRecovery({ run, names, recovery }: Sweep, entry: string): Promise<void> {
  const at = (place: string): string => join(run.folder, place);
  if (entryExists(at(entry))) {
    const { files, folders } = await recovery.judge(entry);
    if (names.objection(run, 'recovery', entry) !== undefined) return;
    const going = files.filter(({ place, stamp, why }) => why === undefined && stampAt(at(place)) === stamp);
    for (const { place } of going) rmSync(onDisk(at(place)), { force: true });
    for (const folder of folders) removeIfEmpty(onDisk(at(folder)));
    for (const folder of folders) if (entryExists(at(folder))) syncPath(onDisk(at(folder)));
  }
  removeEmptyParents(run.folder, entry);
  syncPath(entryExists(at(RECOVERY_FOLDER)) ? at(RECOVERY_FOLDER) : run.folder);
}

async function sweepLeftover(
  sweep: Sweep,
  seq: number,
  { kind, path }: EventData<'file.pruned'>,
): Promise<void> {
  if (kind === 'recovery') return sweepRecovery(sweep, path);
  const { run, names } = sweep;
  const [place, frozen] = [joinUntidied(run.folder, path), run.inputs.get(path)];
  const goes =
    kind === 'cache'
      ? frozen !== undefined && run.pruned.inputs.has(path) && (await mayGo(sweep, seq, kind, frozen))
      : names.objection(run, kind, path) === undefined;
  if (goes) await rm(place, { recursive: true, force: true });
  const parent = pathIdentity(dirname(place));
  if (entryExists(parent)) syncPath(parent);
}

/** One file that cannot be deleted holds up no other. It then throws, and leaves the gc open for another try. */
export async function sweepRun(sweep: Sweep): Promise<void> {
  const { ledger, run } = sweep;
  if (run.collectingAfter === null) return;
  const errors: unknown[] = [];
  for (const { seq, type, data } of ledger.store.events({ run: run.id, after: run.collectingAfter })) {
    try {
      if (type === 'file.pruned') await sweepLeftover(sweep, seq, data);
      if (type === 'checkpoint.dropped' && data.as === 'pruned') await sweepCheckpoint(sweep, seq, data);
    } catch (error) {
      errors.push(error);
    }
  }
  // The anchor comes only now, since on a full disk it is the deleting that makes room for it.
  ledger.anchor(run);
  if (errors.length > 0) throw errors[0];
  ledger.append(run, [{ type: 'gc.finished', data: {} }]);
}
