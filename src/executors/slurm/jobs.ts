/** The Slurm jobs of one run, whichever daemon submitted them. */
import { mkdirSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import type { RunContext } from '../../daemon/context.js';
import type { Failure } from '../../errors.js';
import type { FrozenStage } from '../../events/frozen-plan.js';
import type { FrozenSlurm } from './schema.js';
import type { Now } from '../../events/values.js';
import { entryExists } from '../../platform/files/paths.js';
import { builtPath } from '../../platform/installation.js';
import { isFolder, launchFiles, makePrivateFolder } from '../../platform/run-folder.js';
import { plannedStage } from '../../projections/run/rules.js';
import { isQueued, openLaunches, type RunState } from '../../projections/run/state.js';
import type { Environment } from '../../protocol/environment.js';
import { reservedMs } from '../../scheduler/allowance.js';
import { fenceAt } from '../../scheduler/fence.js';
import type { FileVisibility, JobSight, Sights } from '../../scheduler/jobs.js';
import { launchId, type PreparedLaunch } from '../executor.js';
import { boundFlag, guardArguments, usedBefore } from '../guard.js';
import { markGone, writeFence } from './job-files.js';
import { SlurmJob } from './job.js';
import { jobScript, sbatchArguments, timeLimitFlags, warningFlags } from './sbatch.js';
import { SharedFiles } from './shared-files.js';
import { refuseStalled } from './stalling.js';

/** A fence that has moved on by less is not worth a write to a shared file system. */
const FENCE_STEP_MS = 500;
const CATCH_UP_POLL_MS = 200;

function rejectionOf(run: RunState, stage: string, words: string): Failure {
  const remedy = `mend that and repeat the command; after a change of \`slurm\`, run \`tritium amend ${run.id} --reason TEXT\` first`;
  return { kind: 'input', message: `stage ${stage} could not be submitted to Slurm (${words}); ${remedy}` };
}

export class Jobs {
  private readonly followed = new Map<number, SlurmJob>();
  private readonly sharedFiles = new Map<number, SharedFiles>();
  private fence = -Infinity;

  constructor(
    private readonly context: RunContext,
    private readonly submitted: () => Environment,
    private readonly wake: () => void,
  ) {}

  /** `prefix` goes before sbatch. */
  prepare(launch: number, stage: FrozenStage, slurm: FrozenSlurm, prefix: readonly string[]): PreparedLaunch {
    const { run, plan, ledger } = this.context;
    refuseStalled(run, stage.name, () => ledger.store.events({ run: run.id }));
    const [files, guard] = [launchFiles(run, launch), builtPath('tritium-guard')];
    makePrivateFolder(run.folder);
    mkdirSync(files.folder, { recursive: true });
    if (entryExists(files.startRecord) || entryExists(files.script)) throw usedBefore(files);
    return {
      release: () => undefined,
      start: (order, { now, allowanceMs, graceMs }) => {
        this.moveFence(now);
        const command = [
          ...[guard, ...guardArguments(files, order, graceMs), '--until-exists', files.stopRequest],
          ...boundFlag('--allowance-ms', allowanceMs),
          ...(Number.isFinite(fenceAt(run, plan, now)) ? ['--fence', files.fence] : []),
          ...['--reserve-ms', String(reservedMs(run, plan, stage))],
          ...timeLimitFlags(slurm, allowanceMs, graceMs),
          ...warningFlags(slurm),
        ];
        writeFileSync(files.script, jobScript(run.folder, command), { flush: true });
        const name = launchId(run, launch);
        const args = sbatchArguments({ name, folder: run.folder, files, slurm, allowanceMs });
        this.follow(launch, graceMs).submit({ prefix, args, environment: order.environment });
      },
    };
  }

  look(): Sights {
    const { run } = this.context;
    const sights = new Map<number, JobSight>();
    for (const { launch, name, grace_ms, stopping } of openLaunches(run).filter(({ job }) => job)) {
      const job = this.followed.get(launch) ?? this.follow(launch, grace_ms);
      const rejection = job.refusal === undefined ? null : rejectionOf(run, name, job.refusal);
      const sight = job.look(stopping);
      const files = sight.gone && sight.start ? this.visibilityOf(launch, name) : 'current';
      // After an sbatch that gave no answer, a job may be running although the next was refused.
      sights.set(launch, { ...sight, files, rejection: sight.start ? null : rejection });
    }
    return sights;
  }

  /**
   * Spend never goes back, so a new daemon must not count up to now before Slurm has said whether a job with no exit
   * record still runs. A controller that does not answer is not waited for.
   */
  async catchUp(): Promise<void> {
    const isUnknown = ({ start, exit, gone, report }: JobSight, launch: number): boolean =>
      start !== null && !exit && !gone && (!report || this.followed.get(launch)?.isUnlisted === true);
    while ([...this.look()].some(([launch, sight]) => isUnknown(sight, launch)))
      await sleep(CATCH_UP_POLL_MS);
  }

  /** The ledger must hold every start of a job up to `now`. */
  moveFence(now: Now): void {
    const { run, plan } = this.context;
    const queued = openLaunches(run).find(isQueued);
    if (!queued) return;
    const [files, fence] = [launchFiles(run, queued.launch), fenceAt(run, plan, now)];
    if (!Number.isFinite(fence) || Math.abs(fence - this.fence) < FENCE_STEP_MS) return;
    if (isFolder(files.folder)) writeFence(files, (this.fence = fence));
  }

  release(launch: number): void {
    markGone(launchFiles(this.context.run, launch));
    this.followed.get(launch)?.close();
    this.followed.delete(launch);
    this.sharedFiles.delete(launch);
  }

  close(): void {
    for (const job of this.followed.values()) job.close();
  }

  private visibilityOf(launch: number, stage: string): FileVisibility {
    const { context, wake } = this;
    const files =
      this.sharedFiles.get(launch) ?? new SharedFiles(context, plannedStage(context.plan, stage), wake);
    this.sharedFiles.set(launch, files);
    return files.look();
  }

  private follow(launch: number, graceMs: number): SlurmJob {
    const { run, clusters, clock } = this.context;
    const job = new SlurmJob({
      name: launchId(run, launch),
      files: launchFiles(run, launch),
      graceMs,
      cluster: clusters.of(this.submitted()),
      monoMs: () => clock().mono_ms,
      wake: this.wake,
    });
    this.followed.set(launch, job);
    return job;
  }
}
