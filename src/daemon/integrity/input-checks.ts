/** Checks the inputs of a run while its stages run, and records each change as soon as it is seen. */
import type { FrozenStage } from '../../events/frozen-plan.js';
import type { Evidence } from '../../events/values.js';
import { differenceOf, type Difference } from '../../evidence/comparison.js';
import { displayPath } from '../../platform/files/names.js';
import { isFolder } from '../../platform/run-folder.js';
import { hasUncheckedSaves, isChecked, MAX_CHANGED_PATHS } from '../../projections/run/doubt.js';
import { liveInputs } from '../../projections/run/evidence.js';
import { plannedStage, stageState } from '../../projections/run/rules.js';
import {
  isQueued,
  launchEnding,
  openAttempt,
  openLaunches,
  type Launch,
} from '../../projections/run/state.js';
import type { RunContext } from '../context.js';
import { toFailure } from '../log.js';
import type { RunSources } from '../sources/run-sources.js';
import { inspectSources, inspectUncopied, type SourceView, type VerifiedInputs } from './checks.js';
import { IdleWatches, LaunchInputs, type StoredStamps } from './launch-inputs.js';

/** A large tree is checked less often, so that the checks take at most these shares of the time. */
const ROUTINE_SHARE = 1 / 500;
const AFTER_SAVE_SHARE = 1 / 20;
const ROUTINE_GAP_MS = 2000;
const RECORD_EVERY_MS = 30_000;

interface Watched {
  inputs: LaunchInputs;
  /** How many of its mount points the last check knew to be replaced. */
  displaced: number;
  /** The wall time at which the last check that found no change began. */
  cleanAt: number;
  /** On the monotonic clock: when the last check ended, and how long it took. */
  endedMs: number;
  tookMs: number;
}

export class InputChecks {
  private readonly watched = new Map<number, Watched>();
  private readonly idle = new IdleWatches();
  /** When the inputs that no running stage reads are next checked. Infinity during that check. */
  private othersDueMs: number;

  /** `hasNotStarted` asks a queued launch's executor, which knows of a start before the ledger does. */
  constructor(
    private readonly context: RunContext,
    private readonly sources: RunSources,
    private readonly hasNotStarted: (launch: Launch) => boolean,
  ) {
    this.othersDueMs = context.clock().mono_ms + ROUTINE_GAP_MS;
  }

  /** Starts watching for the run's next launch, and returns its stamps' blobs. A `select` stage hashes instead. */
  async begin(views: readonly SourceView[], stage: FrozenStage): Promise<StoredStamps> {
    const { run, clock } = this.context;
    const launch = run.launchCount + 1;
    this.forgetEnded();
    const began = clock();
    if (stage.select) return { stamps: null };
    const inputs = await LaunchInputs.stamp(this.context, views, stage, this.idle);
    const endedMs = clock().mono_ms;
    this.watched.set(launch, {
      inputs,
      displaced: 0,
      cleanAt: began.wall,
      endedMs,
      tookMs: endedMs - began.mono_ms,
    });
    return inputs.storeStamps(this.idle);
  }

  /** What the launch's last check showed. Ask only straight after `begin` or `check`. */
  verified(launch: number): VerifiedInputs | undefined {
    return this.watched.get(launch)?.inputs;
  }

  /** Runs the checks that are due. A check that fails on a disk error is retried later. */
  async tend(): Promise<void> {
    const { run, ledger, log } = this.context;
    this.forgetEnded();
    this.sources.mounts.release();
    for (const launch of openLaunches(run)) this.sources.mounts.recordExposures(launch);
    const open = openLaunches(run).filter(({ role }) => role === 'stage');
    const report = (error: unknown): void => {
      if (!ledger.broken)
        log('warning', `run ${run.id}: cannot check its inputs: ${toFailure(error, log).message}`);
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
    if (!this.isWatched(launch)) return;
    await this.timeCheck(launch, async (watched, beganAt) => {
      const stage = stageState(this.context.run, launch.name);
      const { changed: written, wasTouched } = await watched.inputs.compare();
      const changed = [...new Set([...written, ...this.sources.mounts.uncovered(launch)])];
      watched.displaced = this.sources.mounts.displacedCount(launch);
      if (changed.length > 0 || stage.doubt) return this.recordChanges(launch, changed);
      watched.cleanAt = beganAt;
      // The verdict of an ended launch already implies a clean check.
      if (launchEnding(launch)) return;
      // Files that a stage does not report are judged by their times, and a later daemon knows only the recorded checks.
      const { keep, outputs } = plannedStage(this.context.plan, stage.name);
      const mayLeaveFiles =
        this.context.plan.one_line !== undefined || keep.length > 0 || outputs.some(({ atomic }) => atomic);
      const isOverdue = mayLeaveFiles && beganAt - launch.checkedAt >= RECORD_EVERY_MS;
      if (wasTouched || hasUncheckedSaves(stage) || isOverdue)
        this.recordClean(launch, wasTouched ? watched.inputs.storeTouched() : launch.touched, beganAt);
    });
  }

  /** Records newly changed paths. Watching continues after the first, so that a harmless change cannot hide another. */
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
    for (const { inputs } of this.watched.values()) inputs.close();
    this.watched.clear();
    this.idle.close();
  }

  /** Checks a queued launch. It has read nothing yet, so a change that was undone only renews its stamps. */
  private restamp(launch: Launch): Promise<void> {
    const { context } = this;
    const [stage, views] = [plannedStage(context.plan, launch.name), this.sources.views(launch)];
    return this.timeCheck(launch, async (watched, beganAt) => {
      const { changed, wasTouched } = await watched.inputs.compare();
      if (changed.length === 0) {
        if (wasTouched) this.recordClean(launch, watched.inputs.storeTouched(), beganAt);
        return;
      }
      const fresh = await LaunchInputs.stamp(context, views, stage);
      try {
        if ((await inspectSources(context, views, stage)) || !this.hasNotStarted(launch)) return;
        watched.inputs.close();
        watched.inputs = fresh;
        this.recordClean(launch, fresh.replaceStored(), beganAt);
      } finally {
        if (fresh !== watched.inputs) fresh.close();
      }
    });
  }

  /** Runs a check and notes how long it took, which sets when the next is due. `beganAt` is a wall time. */
  private async timeCheck(
    launch: Launch,
    check: (watched: Watched, beganAt: number) => Promise<void>,
  ): Promise<void> {
    const watched = this.watchedFor(launch);
    const began = this.context.clock();
    await check(watched, began.wall).finally(() => {
      watched.endedMs = this.context.clock().mono_ms;
      watched.tookMs = watched.endedMs - began.mono_ms;
    });
  }

  private recordClean(launch: Launch, touched: string | null, at: number): void {
    const data = { stage: launch.name, launch: launch.launch, touched };
    this.watchedFor(launch).cleanAt = at;
    this.context.ledger.append(this.context.run, [{ type: 'launch.checked', data }], at);
  }

  private forgetEnded(): void {
    for (const [launch, { inputs }] of this.watched) {
      if (this.context.run.launches.has(launch)) continue;
      inputs.close(this.idle);
      this.watched.delete(launch);
    }
  }

  private isWatched({ name, stamps }: Launch): boolean {
    const { run, plan } = this.context;
    const named = stageState(run, name).doubt?.paths.length ?? 0;
    return stamps !== null && named < MAX_CHANGED_PATHS && !plannedStage(plan, name).select;
  }

  private watchedFor(launch: Launch): Watched {
    let watched = this.watched.get(launch.launch);
    if (!watched) {
      const stage = plannedStage(this.context.plan, launch.name);
      const inputs = LaunchInputs.adopt(this.context, this.sources.views(launch), stage, launch);
      watched = { inputs, displaced: 0, cleanAt: launch.checkedAt, endedMs: -Infinity, tookMs: 0 };
      this.watched.set(launch.launch, watched);
    }
    return watched;
  }

  private isDue(launch: Launch): boolean {
    const stage = stageState(this.context.run, launch.name);
    if (!this.isWatched(launch)) return false;
    const { inputs, displaced, endedMs, tookMs } = this.watchedFor(launch);
    const waitedMs = this.context.clock().mono_ms - endedMs;
    const newest = stage.checkpoints.at(-1);
    const awaitsCheck = newest && !stage.doubt && !isChecked(stage, newest);
    if (awaitsCheck && waitedMs >= tookMs / AFTER_SAVE_SHARE - tookMs) return true;
    const isDisturbed = inputs.wasWritten || this.sources.mounts.displacedCount(launch) > displaced;
    return (isDisturbed && !isQueued(launch)) || waitedMs >= Math.max(ROUTINE_GAP_MS, tookMs / ROUTINE_SHARE);
  }

  /** Checks the inputs that only later stages read. An edit there voids nothing, but may stop the run. May be slow. */
  private async checkOthers(running: readonly Launch[]): Promise<void> {
    const { run, plan, ledger, workingTreeScanner, clock } = this.context;
    const [attempt, beganMs] = [openAttempt(run), clock().mono_ms];
    const read = new Set(running.flatMap(({ name }) => plannedStage(plan, name).inputs));
    const isOnCopies = plan.own_folder ?? running.some(({ reads }) => reads === 'copies');
    const inspect = async (input: Evidence): Promise<Difference | undefined> =>
      isOnCopies
        ? inspectUncopied(this.context, input)
        : differenceOf(input, await workingTreeScanner.input(input.path), ledger.store.blobs);
    this.othersDueMs = Infinity;
    try {
      for (const input of liveInputs(run).filter(({ path }) => !read.has(path) || run.edited.has(path))) {
        const file = (await inspect(input))?.path;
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
