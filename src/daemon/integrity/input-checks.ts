/** Checks the inputs of a run while its stages run, and records each change as soon as it is seen. */
import type { FrozenStage } from '../../events/frozen-plan.js';
import { differenceOf } from '../../evidence/comparison.js';
import { readJobRecords } from '../../executors/slurm/job-files.js';
import { displayPath } from '../../platform/files/names.js';
import { isFolder, launchFiles } from '../../platform/run-folder.js';
import { hasUncheckedSaves, isChecked, MAX_CHANGED_PATHS } from '../../projections/run/doubt.js';
import { liveInputs } from '../../projections/run/evidence.js';
import { plannedStage, stageState } from '../../projections/run/rules.js';
import { isQueued, openAttempt, openLaunches, type Launch } from '../../projections/run/state.js';
import type { RunContext } from '../context.js';
import { failureOf } from '../log.js';
import { inspectSources } from './checks.js';
import { LaunchInputs } from './launch-inputs.js';

/** A large tree is checked less often, so that the checks take at most these shares of the time. */
const ROUTINE_SHARE = 1 / 500;
const AFTER_SAVE_SHARE = 1 / 20;
const ROUTINE_GAP_MS = 2000;
const RECORD_EVERY_MS = 30_000;

interface Watched {
  inputs: LaunchInputs;
  /** The wall time at which the last check that found no change began. */
  cleanAt: number;
  /** On the monotonic clock: when the last check ended, and how long it took. */
  endedMs: number;
  tookMs: number;
}

export class InputChecks {
  private readonly watched = new Map<number, Watched>();
  /** When the inputs that no running stage reads are next looked at. Infinity while that is under way. */
  private othersDueMs: number;

  constructor(private readonly context: RunContext) {
    this.othersDueMs = context.clock().mono_ms + ROUTINE_GAP_MS;
  }

  /** Starts to watch for the run's next launch, and gives the blob of its stamps. A choice checks each byte that it reads. */
  async begin(stage: FrozenStage): Promise<string | null> {
    const { run, clock } = this.context;
    const launch = run.launchCount + 1;
    this.forget(launch);
    const began = clock();
    if (stage.select) return null;
    const inputs = await LaunchInputs.stamp(this.context, stage);
    const endedMs = clock().mono_ms;
    this.watched.set(launch, { inputs, cleanAt: began.wall, endedMs, tookMs: endedMs - began.mono_ms });
    return inputs.storeStamps();
  }

  /** Makes the checks that are due. One that the disk fails is made again later. */
  async tend(): Promise<void> {
    const { run, ledger, log } = this.context;
    for (const launch of this.watched.keys()) if (!run.launches.has(launch)) this.forget(launch);
    const open = openLaunches(run).filter(({ role }) => role === 'stage');
    const report = (error: unknown): void => {
      if (!ledger.broken)
        log('warning', `run ${run.id}: cannot check its inputs: ${failureOf(error, log).message}`);
    };
    for (const launch of open) {
      if (!this.isDue(launch) || !isFolder(run.folder)) continue;
      await (isQueued(launch) ? this.restamp(launch) : this.check(launch)).catch(report);
    }
    if (open.length > 0 && this.context.clock().mono_ms >= this.othersDueMs)
      void this.checkOthers(open.filter((launch) => !isQueued(launch))).catch(report);
  }

  /** Records that the launch's inputs have changed, or that what it has saved so far came from unchanged ones. */
  async check(launch: Launch): Promise<void> {
    const { run, ledger, clock } = this.context;
    const stage = stageState(run, launch.name);
    if (!this.isWatched(launch)) return;
    const watched = this.watchedFor(launch);
    const began = clock();
    const { changed, wasTouched } = await watched.inputs.compare().finally(() => {
      watched.endedMs = clock().mono_ms;
      watched.tookMs = watched.endedMs - began.mono_ms;
    });
    if (changed.length > 0 || stage.doubt) return this.recordChanges(launch, changed);
    watched.cleanAt = began.wall;
    // The verdict of a launch that has ended says as much.
    if (launch.ended) return;
    // What it does not report is told apart by its time, and a later daemon knows only of the checks on record.
    const { keep, outputs } = plannedStage(this.context.plan, stage.name);
    const mayLeaveFiles = keep.length > 0 || outputs.some(({ atomic }) => atomic);
    const isOverdue = mayLeaveFiles && began.wall - launch.checkedAt >= RECORD_EVERY_MS;
    if (!(wasTouched || hasUncheckedSaves(stage) || isOverdue)) return;
    const touched = wasTouched ? watched.inputs.storeTouched() : launch.touched;
    ledger.append(
      run,
      [{ type: 'launch.checked', data: { stage: stage.name, launch: launch.launch, touched } }],
      began.wall,
    );
  }

  /** The watch goes on after the first change, so that a harmless one cannot hide another. */
  recordChanges(launch: Launch, paths: readonly string[]): void {
    const { run, ledger } = this.context;
    const known = stageState(run, launch.name).doubt?.paths ?? [];
    const further = paths.map(displayPath).filter((path) => !known.includes(path));
    const of = { stage: launch.name, launch: launch.launch, since: this.watchedFor(launch).cleanAt };
    ledger.append(
      run,
      further
        .slice(0, MAX_CHANGED_PATHS - known.length)
        .map((path) => ({ type: 'input.changed', data: { ...of, path } })),
    );
  }

  close(): void {
    for (const launch of this.watched.keys()) this.forget(launch);
  }

  /** A job that is still queued has read nothing, so a change that is undone in time does not count. */
  private async restamp(launch: Launch): Promise<void> {
    const { context } = this;
    const { run, plan, ledger, clock } = context;
    const [watched, stage, began] = [this.watchedFor(launch), plannedStage(plan, launch.name), clock()];
    const { changed, wasTouched } = await watched.inputs.compare();
    const fresh = changed.length === 0 ? undefined : await LaunchInputs.stamp(context, stage);
    try {
      const isBack = fresh && !(await inspectSources(context, stage));
      const isRenewed = isBack && readJobRecords(launchFiles(run, launch.launch)).claim === 'none';
      if (isRenewed) {
        watched.inputs.close();
        watched.inputs = fresh;
      } else if (fresh || !wasTouched) return;
      const touched = isRenewed ? fresh.replaceStored() : watched.inputs.storeTouched();
      watched.cleanAt = began.wall;
      ledger.append(
        run,
        [{ type: 'launch.checked', data: { stage: stage.name, launch: launch.launch, touched } }],
        began.wall,
      );
    } finally {
      if (fresh !== watched.inputs) fresh?.close();
      watched.endedMs = clock().mono_ms;
      watched.tookMs = watched.endedMs - began.mono_ms;
    }
  }

  private forget(launch: number): void {
    this.watched.get(launch)?.inputs.close();
    this.watched.delete(launch);
  }

  private isWatched({ name, stamps }: Launch): boolean {
    const { run, plan } = this.context;
    const named = stageState(run, name).doubt?.paths.length ?? 0;
    return stamps !== null && named < MAX_CHANGED_PATHS && !plannedStage(plan, name).select;
  }

  private watchedFor(launch: Launch): Watched {
    let watched = this.watched.get(launch.launch);
    if (!watched) {
      const inputs = LaunchInputs.adopt(this.context, plannedStage(this.context.plan, launch.name), launch);
      watched = { inputs, cleanAt: launch.checkedAt, endedMs: -Infinity, tookMs: 0 };
      this.watched.set(launch.launch, watched);
    }
    return watched;
  }

  private isDue(launch: Launch): boolean {
    const stage = stageState(this.context.run, launch.name);
    if (!this.isWatched(launch)) return false;
    const { inputs, endedMs, tookMs } = this.watchedFor(launch);
    const waitedMs = this.context.clock().mono_ms - endedMs;
    const newest = stage.checkpoints.at(-1);
    const awaitsCheck = newest && !stage.doubt && !isChecked(stage, newest);
    if (awaitsCheck && waitedMs >= tookMs / AFTER_SAVE_SHARE - tookMs) return true;
    return (
      (inputs.wasWritten && !isQueued(launch)) || waitedMs >= Math.max(ROUTINE_GAP_MS, tookMs / ROUTINE_SHARE)
    );
  }

  /** An edit of what only a later stage reads voids nothing, but will stop the run there. It may take long to hash. */
  private async checkOthers(running: readonly Launch[]): Promise<void> {
    const { run, plan, ledger, surveyor, clock } = this.context;
    const [attempt, beganMs] = [openAttempt(run), clock().mono_ms];
    const read = new Set(running.flatMap(({ name }) => plannedStage(plan, name).inputs));
    this.othersDueMs = Infinity;
    try {
      for (const input of liveInputs(run).filter(({ path }) => !read.has(path) || run.edited.has(path))) {
        const file = differenceOf(input, await surveyor.input(input.path), ledger.store.blobs)?.path;
        const shown = file === undefined ? null : displayPath(file);
        if (openAttempt(run) !== attempt || !isFolder(run.folder)) return;
        if (shown !== (run.edited.get(input.path) ?? null))
          ledger.append(run, [{ type: 'input.edited', data: { path: input.path, file: shown } }]);
      }
    } finally {
      const nowMs = clock().mono_ms;
      this.othersDueMs = nowMs + Math.max(ROUTINE_GAP_MS, (nowMs - beganMs) / ROUTINE_SHARE);
    }
  }
}
