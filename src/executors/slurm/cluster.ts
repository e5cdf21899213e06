/** A daemon's connection to one Slurm controller: one `squeue` for all of its jobs, and one other command at a time. */
import { filterVariables, type Environment } from '../../protocol/environment.js';
import { call, type Reply } from './commands.js';
import { isFinal } from './states.js';

const MIN_GAP_MS = 1000;
/** What Slurm's commands need to find their controller. SQUEUE_STATES and the like would hide jobs. */
const CLUSTER_VARIABLES = /^(PATH|HOME|LD_LIBRARY_PATH|SLURM_(CONF|CONF_SERVER|JWT))$/;
const FORMAT = '--Format=Name:|,JobID:|,State:|,PreemptTime:|,Reason:';

export interface ListedJob {
  readonly name: string;
  readonly job: string;
  readonly state: string;
  readonly reason: string | null;
}

export interface Listing {
  /** When squeue was started, on the monotonic clock. */
  readonly askedAtMs: number;
  readonly names: ReadonlySet<string>;
  /** Null when Slurm could not be asked, which proves nothing. `complaint` then says why. */
  readonly jobs: readonly ListedJob[] | null;
  readonly complaint: string | null;
}

function parseJob(line: string): ListedJob | undefined {
  const [name = '', job = '', state = '', preemptedAt = '', ...rest] = line.trim().split(/\s*\|\s*/);
  if (!/^\d+$/.test(job) || !/^[A-Z_]+$/.test(state) || rest.length === 0) return undefined;
  const reason = rest.join('|').slice(0, 200);
  // A job that exits within the grace of a preemption may be listed as if it had ended by itself.
  const preempted = isFinal(state) && /^\d/.test(preemptedAt);
  return {
    name,
    job,
    state: preempted ? 'PREEMPTED' : state,
    reason: /^(None)?$/.test(reason) ? null : reason,
  };
}

/** Parses squeue's output. An unreadable line might be a live job's, so it invalidates the whole answer. */
export function parseListing(reply: Reply): Pick<Listing, 'jobs' | 'complaint'> {
  if (reply.is !== 'answer') return { jobs: null, complaint: reply.complaint };
  const lines = reply.output.split('\n').filter((line) => line.trim() !== '');
  const stray = lines.find((line) => !parseJob(line));
  if (stray !== undefined) return { jobs: null, complaint: `squeue printed "${stray.slice(0, 200)}"` };
  return { jobs: lines.flatMap((line) => parseJob(line) ?? []), complaint: null };
}

/** Returns the final state in sacct's answer, if it has one. Job ids are reused, so the name must match too. */
export function parseAccounting(output: string, name: string): string | null {
  const rows = output.split('\n').map((line) => line.trim().split('|'));
  // A state may be followed by more words, as in "CANCELLED by 1000".
  const state = rows.findLast(([jobName]) => jobName === name)?.[1]?.split(' ')[0];
  return state !== undefined && isFinal(state) ? state : null;
}

export class Cluster {
  latest: Listing | undefined;
  /** A job may have several watchers, as when two anchors of a lost ledger name its run. */
  private readonly watchers = new Set<{ readonly name: string; readonly wake: () => void }>();
  private quietUntilMs = 0;
  private commands: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly environment: Environment,
    private readonly monoMs: () => number,
  ) {}

  /** Includes the job in every listing, and returns the function that undoes that. */
  watch(name: string, wake: () => void): () => void {
    const watcher = { name, wake };
    this.watchers.add(watcher);
    return () => void this.watchers.delete(watcher);
  }

  /** Starts a listing, unless one is under way or has just ended. Its end wakes the watchers. */
  refresh(): void {
    const askedAtMs = this.monoMs();
    if (askedAtMs < this.quietUntilMs) return;
    this.quietUntilMs = Infinity;
    const names = new Set([...this.watchers].map(({ name }) => name));
    const ours = [`--user=${String(process.getuid?.())}`, `--name=${[...names].join(',')}`];
    void call('squeue', ['--all', '--states=all', '--noheader', FORMAT, ...ours], this.environment).then(
      (reply) => {
        this.latest = { askedAtMs, names, ...parseListing(reply) };
        this.quietUntilMs = this.monoMs() + MIN_GAP_MS;
        for (const { wake } of this.watchers) wake();
      },
    );
  }

  /** Asks sacct how a job ended. On a cluster without accounting, sacct refuses. */
  async accountedState(name: string, job: string): Promise<{ state: string | null } | 'unanswered'> {
    const format = ['--allocations', '--noheader', '--parsable2', '--format=JobName,State'];
    const reply = await call('sacct', [...format, `--jobs=${job}`], this.environment);
    if (reply.is === 'silence') return 'unanswered';
    return { state: reply.is === 'answer' ? parseAccounting(reply.output, name) : null };
  }

  inTurn(
    program: string,
    args: readonly string[],
    environment = this.environment,
    prefix?: readonly string[],
  ): Promise<Reply> {
    const reply = this.commands.then(() => call(program, args, environment, prefix));
    this.commands = reply;
    return reply;
  }
}

/** One connection for each cluster, since submitters may name different ones. */
export class Clusters {
  private readonly known = new Map<string, Cluster>();

  constructor(private readonly monoMs: () => number) {}

  of(submitted: Environment): Cluster {
    const environment = filterVariables(submitted, (name) => CLUSTER_VARIABLES.test(name));
    const key = JSON.stringify(Object.entries(environment).sort());
    const cluster = this.known.get(key) ?? new Cluster(environment, this.monoMs);
    this.known.set(key, cluster);
    return cluster;
  }
}
