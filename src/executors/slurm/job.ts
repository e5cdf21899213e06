/** Follows one launch's job. `look` never waits: it starts the calls that are due, and reports what is known. */
import type { LaunchFiles } from '../../platform/run-folder.js';
import { isFinal } from '../../projections/run/jobs.js';
import type { Environment } from '../../protocol/environment.js';
import type { JobSight } from '../../scheduler/jobs.js';
import type { Cluster, ListedJob } from './cluster.js';
import { readJobRecords, requestStop, withdraw, type JobRecords } from './job-files.js';

/** Slurm is asked soon after anything happens, and ever less often while nothing does. */
const SOONEST_POLL_MS = 1000;
const LATEST_POLL_MS = 30_000;
/** How long past its grace a guard has to obey a stop, before Slurm is told to end the job. */
const OVERDUE_MS = 10_000;
/** How long an exit record may take to show on a shared file system. */
const RECORD_LAG_MS = 3000;
/** Many login nodes can never reach the accounting daemon, so the guard's own record decides after this many. */
const MAX_ACCOUNTING_TRIES = 3;

export interface JobOptions {
  readonly name: string;
  readonly files: LaunchFiles;
  readonly graceMs: number;
  readonly cluster: Cluster;
  readonly monoMs: () => number;
  readonly wake: () => void;
}

export interface Submission {
  readonly prefix?: readonly string[];
  readonly args: readonly string[];
  readonly environment: Environment;
}

export class SlurmJob {
  /** Slurm's words, if it refused the job. */
  refusal: string | undefined;
  private records: JobRecords = { claim: 'none', start: null, exit: null, maxDurationMs: null };
  private report: JobSight['report'] = null;
  private unstartedAtMs: number | null = null;
  /** A listing from before this says nothing of what has happened since. Infinity while sbatch runs. */
  private changedAtMs: number;
  private stoppedAtMs = Infinity;
  private unlistedAtMs = Infinity;
  private usedListingMs = -Infinity;
  /** What sbatch gave no answer to, or refused only for now. */
  private unanswered: { submission: Submission; words: string; againAtMs: number } | undefined;
  private silences = 0;
  private accountingTries = 0;
  private isAskingAccounting = false;
  private readonly stopWatching: () => void;

  constructor(private readonly options: JobOptions) {
    this.changedAtMs = options.monoMs();
    this.stopWatching = options.cluster.watch(options.name, options.wake);
  }

  submit(submission: Submission): void {
    const { cluster, monoMs, wake } = this.options;
    this.unstartedAtMs ??= monoMs();
    this.changedAtMs = Infinity;
    this.unanswered = undefined;
    void cluster
      .inTurn('sbatch', submission.args, submission.environment, submission.prefix)
      .then((reply) => {
        if (reply.is === 'answer') {
          const job = /(\d+)(;.*)?\s*$/.exec(reply.output)?.[1] ?? null;
          this.report = { job, state: 'PENDING', reason: null };
        } else if (reply.is === 'silence') {
          this.report = { job: null, state: null, reason: reply.words };
          const pauseMs = Math.min(SOONEST_POLL_MS * 2 ** this.silences++, LATEST_POLL_MS);
          this.unanswered = { submission, words: reply.words, againAtMs: monoMs() + pauseMs };
        } else this.refusal = reply.words;
        this.changedAtMs = monoMs();
        wake();
      });
  }

  look(stopping: boolean): Omit<JobSight, 'rejection' | 'files'> {
    const { files, monoMs } = this.options;
    const nowMs = monoMs();
    if (stopping && this.stoppedAtMs === Infinity) {
      requestStop(files);
      this.stoppedAtMs = nowMs;
    }
    this.readRecords(nowMs);
    const { claim, start, exit, maxDurationMs } = this.records;
    const isRefusedOutright = this.refusal !== undefined && this.silences === 0;
    const neverSubmitted = isRefusedOutright && (claim === 'withdrawn' || claim === 'folder gone');
    if (!neverSubmitted) this.consultSlurm(nowMs);
    const gone = neverSubmitted || nowMs >= this.unlistedAtMs + (start && !exit ? RECORD_LAG_MS : 0);
    return { start, exit, maxDurationMs, gone, unstartedAtMs: this.unstartedAtMs, report: this.report };
  }

  /** Slurm lists no living job, though the exit record may still be on its way. */
  get isUnlisted(): boolean {
    return this.unlistedAtMs !== Infinity;
  }

  close(): void {
    this.stopWatching();
  }

  private readRecords(nowMs: number): void {
    const [before, found] = [this.records, readJobRecords(this.options.files)];
    this.records = {
      claim: found.claim,
      start: found.start ?? before.start,
      exit: found.exit ?? before.exit,
      maxDurationMs: found.maxDurationMs,
    };
    if (!this.records.start) this.unstartedAtMs = nowMs;
    if (found.claim !== before.claim || (found.exit && !before.exit))
      this.changedAtMs = Math.max(this.changedAtMs, this.options.monoMs());
  }

  private consultSlurm(nowMs: number): void {
    const { cluster, name } = this.options;
    if (this.changedAtMs === Infinity || this.unlistedAtMs !== Infinity || this.isAskingAccounting) return;
    const { latest } = cluster;
    const listing = latest?.names.has(name) && latest.askedAtMs > this.changedAtMs ? latest : undefined;
    const askedAtMs = listing?.askedAtMs ?? -Infinity;
    if (listing && askedAtMs > this.usedListingMs) {
      this.usedListingMs = askedAtMs;
      if (listing.jobs)
        return this.heed(
          listing.jobs.filter((each) => each.name === name),
          nowMs,
        );
      this.report = { job: null, state: null, reason: listing.trouble };
    }
    const quietMs = Math.min(Math.max(askedAtMs - this.changedAtMs, SOONEST_POLL_MS), LATEST_POLL_MS);
    if (nowMs >= askedAtMs + quietMs) cluster.refresh();
  }

  /** squeue forgets a job minutes after its end, and with it that Slurm ended it. */
  private consultAccounting(job: string): void {
    const { cluster, name, monoMs, wake } = this.options;
    this.isAskingAccounting = true;
    void cluster.accountedState(name, job).then((answer) => {
      this.isAskingAccounting = false;
      if (answer === 'unanswered' && ++this.accountingTries < MAX_ACCOUNTING_TRIES) return;
      this.report = { job, state: answer === 'unanswered' ? null : answer.state, reason: null };
      this.unlistedAtMs = monoMs();
      wake();
    });
  }

  private heed(listed: readonly ListedJob[], nowMs: number): void {
    const { claim, start, exit } = this.records;
    const living = listed.filter(({ state }) => !isFinal(state));
    const own = start ? listed.find(({ job }) => job === start.job) : (living[0] ?? listed[0]);
    if (claim === 'none' && !own && this.unanswered) {
      const { submission, words, againAtMs } = this.unanswered;
      this.report = { job: null, state: null, reason: words };
      // Should the first get through after all, only one of the two can take the start record.
      if (nowMs >= againAtMs) this.submit(submission);
      return;
    }
    if (start && !own && living.length === 0) return this.consultAccounting(start.job);
    this.report = { job: own?.job ?? null, state: own?.state ?? null, reason: own?.reason ?? null };
    if (living.length === 0) {
      if (claim !== 'none') this.unlistedAtMs = nowMs;
      else withdraw(this.options.files);
      return this.options.wake();
    }
    const isOverdue = !exit && nowMs > this.stoppedAtMs + this.options.graceMs + OVERDUE_MS;
    const mayRun = ({ job }: ListedJob): boolean =>
      claim === 'none' || ((claim === 'torn' || (claim === 'guard' && job === start?.job)) && !isOverdue);
    const doomed = living.filter((each) => each.state !== 'COMPLETING' && !mayRun(each));
    if (doomed.length > 0)
      void this.options.cluster.inTurn(
        'scancel',
        doomed.map(({ job }) => job),
      );
  }
}
