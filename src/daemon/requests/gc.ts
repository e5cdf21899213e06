/** The `gc` request: deletes a run's old files. The list is committed to the ledger before anything is deleted. */
import { rmSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import type { FileDigest } from '../../events/values.js';
import type { Draft, EventData } from '../../events/vocabulary.js';
import { findRunGarbage, isInItsFolder, type GarbageSearch } from '../../evidence/gc/find.js';
import { bytesOf, pathsOf, type Garbage, type RunGarbage } from '../../evidence/gc/garbage.js';
import { RecoveryClassifier, stampAt } from '../../evidence/gc/recovery.js';
import { References } from '../../evidence/gc/references.js';
import { removeEmptyParents } from '../../evidence/recovery-folder.js';
import { removeIfEmpty, syncPath } from '../../platform/files/durable.js';
import { onDisk } from '../../platform/files/names.js';
import { entryExists, joinUnnormalised, pathIdentity } from '../../platform/files/paths.js';
import { RECOVERY_FOLDER } from '../../platform/run-folder.js';
import { ownsItsFiles, type RunState } from '../../projections/run/state.js';
import type { Request, Results } from '../../protocol/requests.js';
import { withFolderClaim } from '../admission/folder-claim.js';
import { checkFolderAnchor } from '../admission/folder-facts.js';
import { forRun, type RunContext } from '../context.js';
import { isAsRecorded, removeFiles, savedFiles } from '../integrity/set-aside.js';
import { toFailure } from '../log.js';
import { runById, type Scope } from './scope.js';

const ALTERED = 'it was altered, and pruning would hide that from `tritium verify`';

/** Indexes what the ledger refers to at this moment, and prepares to classify the run's `recovery/`. */
function inspect(
  { ledger: { state, store }, recipes }: Scope,
  run: RunState,
): Omit<GarbageSearch, 'keepCheckpoints'> {
  const source = { state, store, recipes };
  const references = new References(state, store.blobs);
  return { ...source, references, recovery: new RecoveryClassifier(source, run) };
}

async function isIntact({ ledger, run, scanner }: RunContext, item: Garbage): Promise<boolean> {
  if (item.kind === 'cache')
    return (await scanner.input(item.path))?.digest === run.inputs.get(item.path)?.digest;
  if (item.kind !== 'checkpoint') return true;
  for (const file of savedFiles(ledger.store, item.checkpoint))
    if (!(await isAsRecorded(run, file))) return false;
  return true;
}

function pruneEvent(item: Garbage): Draft {
  return item.kind === 'checkpoint'
    ? { type: 'checkpoint.dropped', data: { stage: item.stage, checkpoint: item.checkpoint, as: 'pruned' } }
    : { type: 'file.pruned', data: { path: item.path, kind: item.kind, bytes: item.bytes } };
}

async function collect(
  context: RunContext,
  recovery: RecoveryClassifier,
  found: RunGarbage,
): Promise<RunGarbage> {
  const { ledger, run } = context;
  const altered = new Set<Garbage>();
  for (const item of found.garbage) if (!(await isIntact(context, item))) altered.add(item);

  // Nothing is awaited from here to the commit, so no run can start referring to a path in between.
  const references = new References(ledger.state, ledger.store.blobs);
  const [garbage, kept] = [[] as Garbage[], [...found.kept]];
  for (const item of found.garbage) {
    const reasons = pathsOf(item).map((path) => references.whyNeeded(run, item.kind, path));
    const why = altered.has(item) ? ALTERED : reasons.find(Boolean);
    if (why === undefined) garbage.push(item);
    else kept.push({ ...item, why });
  }
  const checkedAfter = ledger.head.seq;
  const started: Draft = { type: 'gc.started', data: { bytes: bytesOf(garbage) } };
  if (garbage.length > 0) ledger.append(run, [started, ...garbage.map(pruneEvent)]);
  await sweepRun({ ...context, references, recovery, checkedAfter });
  return { ...found, unfinished: false, garbage, kept };
}

export function gc(scope: Scope, request: Request<'gc'>): Promise<Results['gc']> {
  const { ledger, runners } = scope;
  const run = runById(scope, request.run);
  return runners.inTurn(run.folder, async () => {
    const search = { ...inspect(scope, run), keepCheckpoints: request.keep_checkpoints };
    const found = await findRunGarbage(search, run);
    if (found.skipped !== null) return found;
    await runners.finished(run);
    checkFolderAnchor(ledger, run);
    return withFolderClaim(ledger.home, run.folder, () =>
      collect(forRun(scope, run), search.recovery, found),
    );
  });
}

/** Finishes any gc that a crash interrupted. Call before serving requests, so that it is first in each folder's queue. */
export function finishCollections(scope: Scope): void {
  const { ledger, runners, log } = scope;
  const finish = async (run: RunState): Promise<void> => {
    if (!isInItsFolder(run)) return;
    checkFolderAnchor(ledger, run);
    const { references, recovery } = inspect(scope, run);
    const sweep = { ...forRun(scope, run), references, recovery, checkedAfter: Infinity };
    await withFolderClaim(ledger.home, run.folder, () => sweepRun(sweep));
  };
  for (const run of ledger.state.runs.active()) {
    if (run.collectingAfter === null || !ownsItsFiles(run)) continue;
    runners
      .inTurn(run.folder, () => finish(run))
      .catch((error: unknown) =>
        log('warning', `the gc of run ${run.id} is not finished: ${toFailure(error, log).message}`),
      );
  }
}

interface Sweep extends RunContext {
  readonly references: References;
  readonly recovery: RecoveryClassifier;
  /** Files pruned after this seq have just been hashed, and are not hashed again. */
  readonly checkedAfter: number;
}

/** Rechecks a file before deleting it. After a crash it may have changed, or another run may now refer to it. */
async function mayDelete(
  { run, references, checkedAfter }: Sweep,
  seq: number,
  kind: Garbage['kind'],
  file: FileDigest,
): Promise<boolean> {
  if (references.whyNeeded(run, kind, file.path) !== undefined) return false;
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
    if (await mayDelete(sweep, seq, 'checkpoint', file)) files.push(file);
  if (stage) removeFiles(sweep, stage, files);
  await yieldToLoop();
}

/** Deletes from an entry of `recovery/`. Each file is classified again, so one added or changed since is kept. */
async function sweepRecovery({ run, references, recovery }: Sweep, entry: string): Promise<void> {
  const at = (path: string): string => join(run.folder, path);
  if (entryExists(at(entry))) {
    const { files, folders } = await recovery.classify(entry);
    if (references.whyNeeded(run, 'recovery', entry) !== undefined) return;
    const deletable = files.filter(
      ({ path, stamp, why }) => why === undefined && stampAt(at(path)) === stamp,
    );
    for (const { path } of deletable) rmSync(onDisk(at(path)), { force: true });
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
  const { run, references } = sweep;
  const [target, frozen] = [joinUnnormalised(run.folder, path), run.inputs.get(path)];
  const isDeletable =
    kind === 'cache'
      ? frozen !== undefined && run.pruned.inputs.has(path) && (await mayDelete(sweep, seq, kind, frozen))
      : references.whyNeeded(run, kind, path) === undefined;
  if (isDeletable) await rm(target, { recursive: true, force: true });
  const parent = pathIdentity(dirname(target));
  if (entryExists(parent)) syncPath(parent);
}

/**
 * Deletes what the ledger records as pruned, which also finishes an interrupted gc. If a file cannot be deleted, it
 * continues with the rest and then throws, leaving the gc open for a retry.
 */
async function sweepRun(sweep: Sweep): Promise<void> {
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
  // Anchor only now, since on a full disk the deletions make room for it.
  ledger.anchor(run);
  if (errors.length > 0) throw errors[0];
  ledger.append(run, [{ type: 'gc.finished', data: {} }]);
}
