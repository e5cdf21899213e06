/** The runs that this daemon is driving. */
import { setTimeout as sleep } from 'node:timers/promises';
import { Subject } from 'rxjs';
import { errorMessage, TritiumError, type Failure } from '../../errors.js';
import { launchId } from '../../executors/executor.js';
import { requestStop } from '../../executors/slurm/job-files.js';
import { guardedLaunches } from '../../ledger/lookup.js';
import { setFolderUmask } from '../../platform/files/umask.js';
import { folderIdentity, isFolder, launchFiles } from '../../platform/run-folder.js';
import { openAttempt, openLaunches, ownsItsFiles, type RunState } from '../../projections/run/state.js';
import {
  forgetSubmitter,
  loadSubmitter,
  ownEnvironment,
  runsWithSubmitter,
  saveSubmitter,
  type Submitter,
} from '../../protocol/environment.js';
import { umaskOf } from '../../protocol/process-settings.js';
import { withFolderClaim } from '../admission/folder-claim.js';
import { checkFolderAnchor } from '../admission/identify.js';
import { forRun, type Context } from '../context.js';
import { failureOf } from '../log.js';
import { attemptStart, windUp } from './actions/attempts.js';
import { Holdings } from './locks.js';
import { Runner, type RunnerOptions } from './runner.js';

const STOP_POLL_MS = 50;

export class Runners {
  /** The id of each run that is let go. */
  readonly released = new Subject<string>();
  /** Why a run was let go, or never taken up, where the ledger does not say. */
  readonly failures = new Map<string, Failure>();
  private readonly active = new Map<string, Runner>();
  private readonly turns = new Map<string, Promise<unknown>>();

  constructor(private readonly context: Context) {}

  get busy(): boolean {
    return this.active.size > 0 || this.turns.size > 0;
  }

  isDriving(run: RunState): boolean {
    return this.active.has(run.id);
  }

  /** Whether the run has stopped, and its report is still being written. */
  isWindingUp(run: RunState): boolean {
    return this.isDriving(run) && !openAttempt(run);
  }

  /** Requests that change a folder's runs take turns. */
  inTurn<Result>(folder: string, work: () => Promise<Result>): Promise<Result> {
    const result = (this.turns.get(folder) ?? Promise.resolve()).then(work);
    const turn = result
      .catch(() => undefined)
      .then(() => {
        if (this.turns.get(folder) === turn) this.turns.delete(folder);
      });
    this.turns.set(folder, turn);
    return result;
  }

  /** Starts an attempt, recovers an interrupted one, or gives a running one the newer environment. */
  async drive(run: RunState, submitter: Submitter, request: string | null): Promise<void> {
    const { ledger } = this.context;
    const context = forRun(this.context, run);
    // Before the first attempt, what was read may come from a save that failed short of its sync.
    if (request !== null || !openAttempt(run))
      saveSubmitter(ledger.home, run.id, submitter, context.plan.secrets);
    setFolderUmask(run.folder, umaskOf(submitter.process));
    const runner = this.active.get(run.id);
    if (runner) {
      runner.submitter = submitter;
      return;
    }
    const holdings = await Holdings.take(context, { toLaunch: true });
    const inherited = openAttempt(run) !== undefined;
    if (!inherited) ledger.append(run, [attemptStart(context, request)]);
    // A request checks a stopped run before it starts an attempt, so that a refusal changes nothing.
    this.adopt(run, { holdings, submitter, request, inherited, qualified: !inherited && request !== null });
  }

  /** Commits the intent to stop, which a later daemon would finish. Wait with `finished`. */
  async halt(run: RunState, outcome: 'paused' | 'cancelled'): Promise<void> {
    const holdings = this.isDriving(run)
      ? undefined
      : await Holdings.take(forRun(this.context, run), { toLaunch: false });
    if (run.halting?.outcome !== 'cancelled' && run.halting?.outcome !== outcome) {
      const next = outcome === 'paused' ? 'repeat the command to resume it' : 'start again with --fresh';
      const failure: Failure = { kind: 'stopped', message: `run ${run.id} was ${outcome}; ${next}` };
      this.context.ledger.append(run, [{ type: 'attempt.halting', data: { outcome, failure } }]);
    }
    // It launches nothing, but needs the environment to reach Slurm.
    const submitter = loadSubmitter(this.context.ledger.home, run.id) ?? {
      variables: ownEnvironment(),
      gpus: [],
    };
    if (holdings) this.adopt(run, { holdings, submitter, request: null, inherited: true, qualified: false });
    else this.active.get(run.id)?.wake();
  }

  /** Throws when the run had to be let go with its attempt open, or its end could not be made safe. */
  async finished(run: RunState): Promise<void> {
    const failure = await this.active.get(run.id)?.done;
    if (failure) throw new TritiumError(failure.kind, failure.message);
  }

  /** Makes sure that nothing of a run lives and no attempt is open, without stopping any work. */
  async demandStopped(run: RunState, before: string): Promise<void> {
    if (!openAttempt(run)) return this.finished(run);
    if (!run.halting && (this.isDriving(run) || guardedLaunches(run).size > 0)) {
      throw new TritiumError(
        'held',
        `run ${run.id} is running in ${run.folder}; run \`tritium pause ${run.id}\` before ${before}`,
      );
    }
    await this.halt(run, 'paused');
    await this.finished(run);
  }

  async resumeInterrupted(): Promise<void> {
    const { state, home } = this.context.ledger;
    const saved = new Set(runsWithSubmitter(home));
    const runs = [...state.runs.values()].filter((run) => isInterrupted(run) || saved.has(run.id));
    await Promise.all(runs.map((run) => this.inTurn(run.folder, () => this.resume(run))));
  }

  /** For when the ledger cannot be written: work that cannot be recorded must not go on. */
  async stopEveryGuard(): Promise<void> {
    const { ledger, executor, log } = this.context;
    const runs = [...this.active.keys()].flatMap((id) => ledger.state.runs.get(id) ?? []);
    const launches = runs.flatMap((run) =>
      openLaunches(run).map(({ launch, job }) => ({ run, launch, job })),
    );
    for (const { run, launch } of launches.filter(({ job }) => job)) {
      try {
        requestStop(launchFiles(run, launch));
      } catch (error) {
        log(
          'error',
          `cannot tell job ${launchId(run, launch)} to stop (${errorMessage(error)}); use scancel`,
        );
      }
    }
    for (let alive = launches; alive.length > 0; await sleep(STOP_POLL_MS)) {
      alive = alive.filter(({ run, launch }) => executor.observe(run, launch) === 'alive');
      for (const { run, launch } of alive) executor.stop(run, launch);
    }
  }

  private async resume(run: RunState): Promise<void> {
    const { ledger, log } = this.context;
    if (this.isDriving(run)) return;
    if (!isInterrupted(run)) return this.finishWindingUp(run);
    try {
      const submitter = loadSubmitter(ledger.home, run.id);
      if (!isFolder(run.folder))
        throw new TritiumError('input', `its folder ${run.folder} is gone; run its plan from the new place`);
      checkFolderAnchor(ledger, run);
      const stopping = run.halting?.outcome;
      if (stopping === 'paused' || stopping === 'cancelled') return await this.halt(run, stopping);
      if (!submitter)
        throw new TritiumError(
          'unestablished',
          'its saved environment is gone; repeat the command that started it',
        );
      await this.drive(run, submitter, null);
    } catch (error) {
      const { kind, message } = failureOf(error, log);
      this.failures.set(run.id, { kind, message: `run ${run.id} was not resumed: ${message}` });
      log('warning', `run ${run.id} was not resumed: ${message}`);
    }
  }

  /** For a run whose daemon died just after it had stopped. */
  private async finishWindingUp(run: RunState): Promise<void> {
    const { ledger, log } = this.context;
    try {
      if (ownsItsFiles(run) && isFolder(run.folder) && folderIdentity(run.folder) === run.folderId) {
        checkFolderAnchor(ledger, run);
        await withFolderClaim(ledger.home, run.folder, () => windUp(forRun(this.context, run)));
      } else {
        forgetSubmitter(ledger.home, run.id);
      }
    } catch (error) {
      const failure = failureOf(error, log);
      this.failures.set(run.id, failure);
      log('warning', `run ${run.id} has stopped, but was not wound up: ${failure.message}`);
    }
  }

  private adopt(run: RunState, options: RunnerOptions): void {
    const runner = new Runner(forRun(this.context, run), options);
    this.failures.delete(run.id);
    this.active.set(run.id, runner);
    void runner.done.then((failure) => {
      if (failure) this.failures.set(run.id, failure);
      this.active.delete(run.id);
      this.released.next(run.id);
    });
  }
}

function isInterrupted(run: RunState): boolean {
  return openAttempt(run) !== undefined || (run.closed === null && run.attempts.length === 0 && !run.amended);
}
