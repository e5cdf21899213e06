/** A runner's handles on its open launches, whichever executor runs them and whichever daemon started them. */
import { renameSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Now } from '../../events/values.js';
import type { JobReport, LaunchHandle, Observation } from '../../executors/executor.js';
import { isFolder, launchFiles } from '../../platform/run-folder.js';
import { placementOf } from '../../projections/run/placement.js';
import { plannedStage } from '../../projections/run/rules.js';
import { isQueued, openLaunches, type Launch } from '../../projections/run/state.js';
import type { Environment } from '../../protocol/environment.js';
import { fenceAt } from '../../scheduler/fence.js';
import { isGone, type FileVisibility, type Observed } from '../../scheduler/jobs.js';
import type { RunContext } from '../context.js';
import { SharedFiles } from './shared-files.js';

/** A fence that has moved by less is not worth a write to a shared file system. */
const FENCE_STEP_MS = 500;
const CATCH_UP_POLL_MS = 200;

export class Launches {
  private readonly handles = new Map<number, LaunchHandle>();
  private readonly sharedFiles = new Map<number, SharedFiles>();
  private fence = -Infinity;

  constructor(
    private readonly context: RunContext,
    private readonly submitted: () => Environment,
    private readonly wake: () => void,
  ) {}

  /** Makes a new handle. Call `forget` if its launch does not start. */
  attach(launch: number, executor: string, reported?: JobReport): LaunchHandle {
    const { run, executors } = this.context;
    const handle = executors.attach(
      { run, launch, environment: this.submitted(), reported, wake: this.wake },
      executor,
    );
    this.handles.set(launch, handle);
    return handle;
  }

  handle({ launch, executor, job }: Launch): LaunchHandle {
    return this.handles.get(launch) ?? this.attach(launch, executor, job?.report);
  }

  /** Observes the launches, by default all that are open, and first passes on any stop that the ledger holds. */
  observe(launches = openLaunches(this.context.run)): Map<number, Observed> {
    return new Map(
      launches.map((launch) => {
        const handle = this.handle(launch);
        if (launch.stopping) handle.stop(launch.grace_ms);
        const seen = this.enforceAllowance(launch, handle.observe());
        const files = isGone(seen) && seen.job?.start ? this.visibility(launch) : undefined;
        return [launch.launch, { ...seen, files }];
      }),
    );
  }

  observeJobs(): Map<number, Observed> {
    return this.observe(openLaunches(this.context.run).filter(({ job }) => job));
  }

  /** Waits until the executors have said which jobs still run. Spend never goes back, so a new daemon must not count sooner. */
  async catchUp(): Promise<void> {
    while ([...this.observeJobs().values()].some(({ job }) => job?.isUnconfirmed))
      await sleep(CATCH_UP_POLL_MS);
  }

  /**
   * Updates the fence file for the queued jobs, and returns its path unless nothing bounds the run. The ledger must
   * hold every start of a job up to `now`. The file needs no sync, since an older fence is a stricter one.
   */
  moveFence(now: Now): string | undefined {
    const { run, plan } = this.context;
    const queued = openLaunches(run).find(isQueued);
    const fence = queued ? fenceAt(run, plan, now) : Infinity;
    if (!queued || !Number.isFinite(fence)) return undefined;
    const { folder, fence: path } = launchFiles(run, queued.launch);
    if (Math.abs(fence - this.fence) >= FENCE_STEP_MS && isFolder(folder)) {
      writeFileSync(`${path}.tmp`, `${fence}\n`);
      renameSync(`${path}.tmp`, path);
      this.fence = fence;
    }
    return path;
  }

  forget(launch: number): void {
    this.handles.get(launch)?.detach();
    this.handles.delete(launch);
    this.sharedFiles.delete(launch);
  }

  close(): void {
    for (const launch of this.handles.keys()) this.forget(launch);
  }

  /** Backs up a guard on this machine, which keeps no deadline while it is suspended or traced. */
  private enforceAllowance(launch: Launch, seen: Observation): Observation {
    const { job, clock, allowance_ms, grace_ms } = launch;
    if (job || allowance_ms === null || seen.state !== 'running') return seen;
    const leftMs = clock.mono_ms + allowance_ms - this.context.clock().mono_ms;
    if (leftMs <= grace_ms) this.handle(launch).enforce?.(leftMs <= 0);
    const dueInMs = leftMs > grace_ms ? leftMs - grace_ms : leftMs;
    return dueInMs > 0 && dueInMs < (seen.pollMs ?? Infinity) ? { ...seen, pollMs: dueInMs } : seen;
  }

  private visibility({ launch, name }: Launch): FileVisibility {
    const stage = plannedStage(this.context.plan, name);
    if (!placementOf(stage).capabilities.ownClock) return 'current';
    const files = this.sharedFiles.get(launch) ?? new SharedFiles(this.context, stage, this.wake);
    this.sharedFiles.set(launch, files);
    return files.poll();
  }
}
