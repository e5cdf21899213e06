/** Submits and follows one launch's job. `observe` never waits: it starts the calls that are due, and reports what is known. */
import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { errorCode, type Failure } from '../../errors.js';
import type { ExitDoubt } from '../../events/vocabulary.js';
import { entryExists } from '../../platform/files/paths.js';
import { makePrivateFolder } from '../../platform/run-folder.js';
import type { Environment } from '../../protocol/environment.js';
import {
  launchId,
  type JobReport,
  type LaunchHandle,
  type LaunchLimits,
  type LaunchOrder,
  type LaunchTarget,
  type Observation,
} from '../executor.js';
import { launchReusedError, writeSandbox } from '../guard.js';
import type { Cluster, ListedJob } from './cluster.js';
import {
  jobFiles,
  markGone,
  readJobRecords,
  requestStop,
  withdraw,
  type JobFiles,
  type JobRecords,
} from './job-files.js';
import { jobScript, sbatchArguments } from './sbatch.js';
import type { FrozenSlurm } from './schema.js';
import { explainReport, isFinal } from './states.js';

/** Slurm is asked soon after anything happens, and less and less often while nothing does. */
const MIN_POLL_MS = 1000;
const MAX_POLL_MS = 30_000;
/** How long past its grace a guard has to obey a stop, before Slurm is told to end the job. */
const OVERDUE_MS = 10_000;
/** How long an exit record may take to show on a shared file system. */
const RECORD_LAG_MS = 3000;
/** Many login nodes can never reach the accounting daemon, so the guard's own record decides after this many tries. */
const MAX_ACCOUNTING_TRIES = 3;

interface SbatchCall {
  readonly prefix?: readonly string[];
  readonly args: readonly string[];
  readonly environment: Environment;
}

function rejection(run: string, stage: string, complaint: string): Failure {
  const remedy = `fix this and run the command again; after a change of \`slurm\`, run \`tritium amend ${run} --reason TEXT\` first`;
  return {
    kind: 'input',
    message: `stage ${stage} could not be submitted to Slurm (${complaint}); ${remedy}`,
  };
}

function preemptionDoubt(job: string): ExitDoubt {
  return {
    reason: `Slurm could not say whether job ${job} was preempted`,
    remedy: 'next time, make sure that `squeue` works on the nodes, or `sacct` on this machine',
  };
}

export class SlurmJob implements LaunchHandle<FrozenSlurm> {
  private readonly name: string;
  private readonly files: JobFiles;
  private readonly wake: () => void;
  private records: JobRecords = { claim: 'none' };
  private report: JobReport | undefined;
  /** What sbatch said, if it refused the job. */
  private refusal: string | undefined;
  private unstartedAtMs: number | undefined;
  /** A listing from before this time is out of date. Infinity while sbatch runs. */
  private changedAtMs: number;
  /** When a stopped job is cancelled if it is still there. */
  private overdueAtMs = Infinity;
  /** When Slurm was found to list no live job of the launch. */
  private unlistedAtMs = Infinity;
  private usedListingMs = -Infinity;
  /** The call that sbatch did not answer, or refused only for now. */
  private unanswered: { call: SbatchCall; complaint: string; retryAtMs: number } | undefined;
  private unansweredCalls = 0;
  private accountingTries = 0;
  private isAskingAccounting = false;
  readonly detach: () => void;

  constructor(
    private readonly target: LaunchTarget,
    private readonly cluster: Cluster,
    private readonly monoMs: () => number,
  ) {
    this.name = launchId(target.run, target.launch);
    this.files = jobFiles(target.run, target.launch);
    this.wake = () => target.wake?.();
    this.changedAtMs = monoMs();
    this.detach = cluster.watch(this.name, this.wake);
  }

  prepare(): void {
    const { files } = this;
    makePrivateFolder(this.target.run.folder);
    mkdirSync(files.folder, { recursive: true });
    if (entryExists(files.startRecord) || entryExists(files.script)) throw launchReusedError(files);
    // A local launch that was prepared but never started may have left its lock, which would make this one look local.
    rmSync(files.lock, { force: true });
  }

  start(order: LaunchOrder, limits: LaunchLimits, slurm: FrozenSlurm): void {
    const request = { name: this.name, folder: this.target.run.folder, files: this.files, slurm, ...limits };
    if (order.sandbox) writeSandbox(this.files, order.sandbox);
    writeFileSync(this.files.script, jobScript(request, order), { flush: true });
    // Slurm passes the process settings of sbatch on to the job.
    this.submit({ prefix: order.prefix, args: sbatchArguments(request), environment: order.environment });
  }

  observe(): Observation {
    const nowMs = this.monoMs();
    this.readRecords(nowMs);
    const { claim, start = null, exit: record, maxDurationMs, hasTasks } = this.records;
    const { refusal, unstartedAtMs } = this;
    const isRefusedOutright = refusal !== undefined && this.unansweredCalls === 0;
    const neverSubmitted = isRefusedOutright && (claim === 'withdrawn' || claim === 'folder gone');
    if (!neverSubmitted) this.consultSlurm(nowMs);
    const isAwaitingRecord = start !== null && !record;
    const isGone = neverSubmitted || nowMs >= this.unlistedAtMs + (isAwaitingRecord ? RECORD_LAG_MS : 0);
    const report = this.bestReport();
    const isInDoubt = start && record?.preemption_unknown && !isFinal(report?.state);
    return {
      state: isGone ? (record ? 'ended' : 'lost') : start ? 'running' : 'queued',
      exit: record ?? null,
      job: {
        ...{ start, unstartedAtMs, maxDurationMs, report: report && explainReport(report) },
        isUnconfirmed: isAwaitingRecord && !isGone && (!this.report || this.unlistedAtMs !== Infinity),
        // After an sbatch that gave no answer, a job may be running although the next one was refused.
        rejection:
          refusal === undefined || start
            ? undefined
            : (stage) => rejection(this.target.run.id, stage, refusal),
        unisolated: hasTasks ? 'srun started tasks, which Slurm runs outside the sandbox' : undefined,
        doubt: isInDoubt ? preemptionDoubt(start.job) : undefined,
      },
    };
  }

  stop(graceMs: number): void {
    if (this.overdueAtMs !== Infinity) return;
    requestStop(this.files);
    this.overdueAtMs = this.monoMs() + graceMs + OVERDUE_MS;
  }

  release(): Promise<number> {
    try {
      markGone(this.files);
    } catch (error) {
      // Only recovery from a lost ledger reads the marks, so a full disk must not keep the launch open.
      if (errorCode(error) === undefined) throw error;
    }
    return Promise.resolve(0);
  }

  private submit(call: SbatchCall): void {
    const { cluster, monoMs } = this;
    this.unstartedAtMs ??= monoMs();
    this.changedAtMs = Infinity;
    this.unanswered = undefined;
    void cluster.inTurn('sbatch', call.args, call.environment, call.prefix).then((reply) => {
      if (reply.is === 'answer') {
        const job = /(\d+)(;.*)?\s*$/.exec(reply.output)?.[1] ?? null;
        this.report = { job, state: 'PENDING', reason: null };
      } else if (reply.is === 'silence') {
        this.report = { job: null, state: null, reason: reply.complaint };
        const pauseMs = Math.min(MIN_POLL_MS * 2 ** this.unansweredCalls++, MAX_POLL_MS);
        this.unanswered = { call, complaint: reply.complaint, retryAtMs: monoMs() + pauseMs };
      } else this.refusal = reply.complaint;
      this.changedAtMs = monoMs();
      this.wake();
    });
  }

  /** A final state that an earlier daemon recorded still holds after Slurm has forgotten the job. */
  private bestReport(): JobReport | undefined {
    const { reported } = this.target;
    const isKnown = isFinal(reported?.state) && reported?.job === this.records.start?.job;
    return isKnown && !this.report?.state ? reported : this.report;
  }

  private readRecords(nowMs: number): void {
    const [before, found] = [this.records, readJobRecords(this.files)];
    this.records = { ...found, start: found.start ?? before.start, exit: found.exit ?? before.exit };
    if (!this.records.start) this.unstartedAtMs = nowMs;
    if (found.claim !== before.claim || (found.exit && !before.exit))
      this.changedAtMs = Math.max(this.changedAtMs, this.monoMs());
  }

  private consultSlurm(nowMs: number): void {
    const { cluster, name } = this;
    if (this.changedAtMs === Infinity || this.unlistedAtMs !== Infinity || this.isAskingAccounting) return;
    const { latest } = cluster;
    const listing = latest?.names.has(name) && latest.askedAtMs > this.changedAtMs ? latest : undefined;
    const askedAtMs = listing?.askedAtMs ?? -Infinity;
    if (listing && askedAtMs > this.usedListingMs) {
      this.usedListingMs = askedAtMs;
      const listed = listing.jobs?.filter((each) => each.name === name);
      if (listed) return this.applyListing(listed, nowMs);
      this.report = { job: null, state: null, reason: listing.complaint };
    }
    const pauseMs = Math.min(Math.max(askedAtMs - this.changedAtMs, MIN_POLL_MS), MAX_POLL_MS);
    if (nowMs >= askedAtMs + pauseMs) cluster.refresh();
  }

  /** squeue forgets a job minutes after its end, and then only sacct can say whether Slurm ended it. */
  private consultAccounting(job: string): void {
    this.isAskingAccounting = true;
    void this.cluster.accountedState(this.name, job).then((answer) => {
      this.isAskingAccounting = false;
      if (answer === 'unanswered' && ++this.accountingTries < MAX_ACCOUNTING_TRIES) return;
      this.report = { job, state: answer === 'unanswered' ? null : answer.state, reason: null };
      this.unlistedAtMs = this.monoMs();
      this.wake();
    });
  }

  /** Acts on the jobs that squeue lists under the launch's name: resubmits, gives up, or cancels those that must not run. */
  private applyListing(listed: readonly ListedJob[], nowMs: number): void {
    const { claim, start, exit } = this.records;
    const live = listed.filter(({ state }) => !isFinal(state));
    const own = start ? listed.find(({ job }) => job === start.job) : (live[0] ?? listed[0]);
    if (claim === 'none' && !own && this.unanswered) {
      const { call, complaint, retryAtMs } = this.unanswered;
      this.report = { job: null, state: null, reason: complaint };
      // If the first call gets through after all, only one of the two jobs can create the start record.
      if (nowMs >= retryAtMs) this.submit(call);
      return;
    }
    if (start && !own && live.length === 0) return this.consultAccounting(start.job);
    this.report = { job: own?.job ?? null, state: own?.state ?? null, reason: own?.reason ?? null };
    if (live.length === 0) {
      if (claim !== 'none') this.unlistedAtMs = nowMs;
      else withdraw(this.files);
      return this.wake();
    }
    const isOverdue = !exit && nowMs > this.overdueAtMs;
    const mayRun = ({ job }: ListedJob): boolean =>
      claim === 'none' || ((claim === 'torn' || (claim === 'guard' && job === start?.job)) && !isOverdue);
    const unwanted = live
      .filter((each) => each.state !== 'COMPLETING' && !mayRun(each))
      .map(({ job }) => job);
    if (unwanted.length > 0) void this.cluster.inTurn('scancel', unwanted);
  }
}
