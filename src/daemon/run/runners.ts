/** The runs that this daemon is driving. */
import { Subject } from 'rxjs';
import { errorMessage, TritiumError, type Failure } from '../../errors.js';
import { launchId } from '../../executors/executor.js';
import { guardedLaunches } from '../../ledger/lookup.js';
import { setFolderUmask } from '../../platform/files/umask.js';
import { folderIdentity, isFolder } from '../../platform/run-folder.js';
import {
  isUnderWay,
  openAttempt,
  openLaunches,
  ownsItsFiles,
  type Launch,
  type RunState,
} from '../../projections/run/state.js';
import {
  forgetSubmitter,
  loadSubmitter,
  ownEnvironment,
  runsWithSubmitter,
  saveSubmitter,
  type Submitter,
} from '../../protocol/environment.js';
import { haltRequested } from '../../scheduler/requests/halt.js';
import { umaskOf } from '../../protocol/process-settings.js';
import { withFolderClaim } from '../admission/folder-claim.js';
import { checkFolderAnchor } from '../admission/folder-facts.js';
import { forRun, type Context } from '../context.js';
import { toFailure } from '../log.js';
import { attemptStart, windUp } from './actions/attempts.js';
import { RunLocks } from './locks.js';
import { awaitEnd } from './orphans.js';
import { Runner, type RunnerOptions } from './runner.js';

export class Runners {
  /** Emits the id of each run whose runner stops. */
  readonly released = new Subject<string>();
  /** Why a run's runner stopped or never started, where the ledger does not say. */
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

  /** Serializes the requests that change a folder's runs. */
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

  /** Calls `work`, which must not await, at a moment when no folder has a request under way. */
  async betweenTurns<Result>(work: () => Result): Promise<Result> {
    while (this.turns.size > 0) await Promise.all(this.turns.values());
    return work();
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
    const runLocks = await RunLocks.take(context, { toLaunch: true });
    const inherited = openAttempt(run) !== undefined;
    if (!inherited) ledger.append(run, [attemptStart(context, request)]);
    // A request checks a stopped run before it starts an attempt, so that a refusal changes nothing.
    this.adopt(run, { runLocks, submitter, request, inherited, qualified: !inherited && request !== null });
  }

  /** Commits the intent to stop, which a later daemon would finish. Wait with `finished`. */
  async halt(run: RunState, outcome: 'paused' | 'cancelled'): Promise<void> {
    const runLocks = this.isDriving(run)
      ? undefined
      : await RunLocks.take(forRun(this.context, run), { toLaunch: false });
    if (run.halting?.outcome !== 'cancelled' && run.halting?.outcome !== outcome) {
      this.context.ledger.append(run, [haltRequested(run, outcome)]);
    }
    // The runner launches nothing, but an executor may need the environment to reach its jobs.
    const submitter = loadSubmitter(this.context.ledger.home, run.id) ?? {
      variables: ownEnvironment(),
      gpus: [],
    };
    if (runLocks) this.adopt(run, { runLocks, submitter, request: null, inherited: true, qualified: false });
    else this.active.get(run.id)?.wake();
  }

  /** Waits for the run's runner. Throws if that stopped with the attempt open, or could not make its end durable. */
  async finished(run: RunState): Promise<void> {
    const failure = await this.active.get(run.id)?.done;
    if (failure) throw new TritiumError(failure.kind, failure.message);
  }

  /** Makes sure that nothing of a run lives and no attempt is open, without stopping any work. */
  async requireStopped(run: RunState, before: string): Promise<void> {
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
    const saved = runsWithSubmitter(home).flatMap((id) => state.runs.get(id) ?? []);
    const runs = [...new Set([...state.runs.active().filter(isUnderWay), ...saved])];
    runs.sort((left, right) => left.createdSeq - right.createdSeq);
    await Promise.all(runs.map((run) => this.inTurn(run.folder, () => this.resume(run))));
  }

  /** Stops every launch. Call it when the ledger cannot be written, since unrecorded work must not continue. */
  async stopEveryGuard(): Promise<void> {
    const { ledger, executors, log } = this.context;
    const runs = [...this.active.keys()].flatMap((id) => ledger.state.runs.get(id) ?? []);
    const stop = async (run: RunState, launch: Launch): Promise<void> => {
      if (!launch.job) return awaitEnd(executors, run, launch, true);
      // A job is not waited for, since its scheduler may be down.
      const handle = executors.attach({ run, launch: launch.launch }, launch.executor);
      try {
        handle.stop(launch.grace_ms);
      } catch (error) {
        const name = launchId(run, launch.launch);
        log('error', `cannot tell job ${name} to stop (${errorMessage(error)}); cancel it by hand`);
      }
      handle.detach();
    };
    await Promise.all(runs.flatMap((run) => openLaunches(run).map((launch) => stop(run, launch))));
  }

  private async resume(run: RunState): Promise<void> {
    const { ledger, log } = this.context;
    if (this.isDriving(run)) return;
    if (!isUnderWay(run)) return this.finishWindingUp(run);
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
      const { kind, message } = toFailure(error, log);
      this.failures.set(run.id, { kind, message: `run ${run.id} was not resumed: ${message}` });
      log('warning', `run ${run.id} was not resumed: ${message}`);
    }
  }

  /** Finishes the clean-up of a run whose daemon died just after the run had stopped. */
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
      const failure = toFailure(error, log);
      this.failures.set(run.id, failure);
      log('warning', `run ${run.id} has stopped, but its clean-up failed: ${failure.message}`);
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
