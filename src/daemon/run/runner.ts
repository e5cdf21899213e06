/** The loop of one run: look at the world, `decide`, do it, and ask again. */
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import type { Failure } from '../../errors.js';
import { Jobs } from '../../executors/slurm/jobs.js';
import { tickTo } from '../../projections/run/budget.js';
import { isQueued, openAttempt, openLaunches } from '../../projections/run/state.js';
import type { Submitter } from '../../protocol/environment.js';
import { decide, type Action, type ExitRecord, type World } from '../../scheduler/decide.js';
import type { RunContext } from '../context.js';
import { checkRun } from '../integrity/checks.js';
import { InputChecks } from '../integrity/input-checks.js';
import { finishPruning, pruneCheckpoints } from '../integrity/set-aside.js';
import { failureOf } from '../log.js';
import { giveWay } from '../spool/backlog.js';
import { readSpool } from '../spool/reader.js';
import { endAttempt, renewAttempt } from './actions/attempts.js';
import { closeLaunch } from './actions/close.js';
import { launchService, launchStage, type LaunchContext } from './actions/launch.js';
import { releaseLaunch } from './actions/release.js';
import { settleLaunch } from './actions/settle.js';
import { LaunchWatch } from './launch-watch.js';
import type { Holdings } from './locks.js';

/** Spools are polled as well as watched, since inotify misses writes from other machines. */
const POLL_MS = 1000;
/** For a guard whose end nothing announces, or that has yet to hear a stop. */
const CLOSE_POLL_MS = 100;

export interface RunnerOptions {
  readonly holdings: Holdings;
  readonly submitter: Submitter;
  /** The open attempt is a dead daemon's. */
  readonly inherited: boolean;
  readonly qualified: boolean;
  readonly request: string | null;
}

export class Runner {
  /** Settles when the runner lets go. A failure here is one that the ledger could not be told. */
  readonly done: Promise<Failure | undefined>;
  submitter: Submitter;
  private readonly watch: LaunchWatch;
  private readonly jobs: Jobs;
  private readonly inputChecks: InputChecks;
  private inherited: boolean;
  private qualified: boolean;
  private hasPruned = false;
  private woken = false;
  private resumeLoop: (() => void) | undefined;

  constructor(
    private readonly context: RunContext,
    private readonly options: RunnerOptions,
  ) {
    ({ submitter: this.submitter, inherited: this.inherited, qualified: this.qualified } = options);
    this.watch = new LaunchWatch(context, this.wake);
    this.jobs = new Jobs(context, () => this.submitter.variables, this.wake);
    this.inputChecks = new InputChecks(context);
    this.done = this.drive().finally(() => {
      this.inputChecks.close();
      this.jobs.close();
      this.watch.close();
      context.devices.leave(context.run.id);
      options.holdings.release();
    });
  }

  readonly wake = (): void => {
    this.woken = true;
    this.resumeLoop?.();
  };

  private async drive(): Promise<Failure | undefined> {
    const { run, ledger, log } = this.context;
    let eventsAtLastFailure = -1;
    while (openAttempt(run)) {
      try {
        await this.step();
      } catch (error) {
        const failure = ledger.broken ?? failureOf(error, log);
        // When a launch cannot even be closed, the attempt stays open for a later daemon to recover.
        const stuck =
          run.events === eventsAtLastFailure || (this.inherited && failure.kind === 'unestablished');
        if (ledger.broken ?? (stuck || !openAttempt(run))) return failure;
        if (!run.halting && !this.tryToHalt(failure)) return ledger.broken;
        eventsAtLastFailure = run.events;
      }
    }
    return undefined;
  }

  private tryToHalt(failure: Failure): boolean {
    const { run, ledger } = this.context;
    try {
      ledger.append(run, [{ type: 'attempt.halting', data: { outcome: 'failed', failure } }]);
      return true;
    } catch (error) {
      if (ledger.broken) return false;
      throw error;
    }
  }

  private async step(): Promise<void> {
    const { run, plan, ledger, clock } = this.context;
    if (ledger.broken) throw ledger.broken;
    if (this.qualified && !this.hasPruned) {
      this.hasPruned = true;
      await finishPruning(this.context);
    }
    await this.inputChecks.tend();
    if (this.inherited) await this.jobs.catchUp();
    this.woken = false;
    const beforeLooking = clock();
    const actions = decide(run, plan, this.observe());
    const lookedMs = clock().mono_ms - beforeLooking.mono_ms;
    if (actions.length === 0) this.jobs.moveFence(beforeLooking);
    for (const action of actions) await this.perform(action);
    this.watch.update();
    await (actions.length > 0 ? yieldToLoop() : this.sleep(lookedMs));
  }

  private observe(): World {
    const { run, executor, devices, clock } = this.context;
    const gone = new Map<number, ExitRecord | null>();
    for (const launch of openLaunches(run).filter((each) => !isQueued(each))) {
      const seen = launch.job ? 'alive' : executor.observe(run, launch.launch);
      if (seen !== 'alive') gone.set(launch.launch, seen);
      else if (launch.stopping && !launch.job) executor.stop(run, launch.launch);
      if (readSpool(this.context, launch, false)) this.woken = true;
    }
    const jobs = this.jobs.look();
    const { inherited, qualified } = this;
    const freeGpus = devices.freeFor(run.id, this.submitter.gpus);
    return {
      now: clock(),
      gone,
      jobs,
      answered: new Set(this.watch.answers.keys()),
      freeGpus,
      inherited,
      qualified,
    };
  }

  private async sleep(lookedMs: number): Promise<void> {
    const { run, executor, devices } = this.context;
    if (run.waiting) devices.join(run.id, { visible: this.submitter.gpus, wake: this.wake });
    if (this.woken) return giveWay(this.context, lookedMs);
    const closely = openLaunches(run).some(
      ({ launch, stopping, job }) => !job && (stopping || !executor.announcesEnd(run, launch)),
    );
    let timer: NodeJS.Timeout | undefined;
    await new Promise<void>((resolve) => {
      this.resumeLoop = resolve;
      timer = setTimeout(resolve, closely ? CLOSE_POLL_MS : POLL_MS);
    });
    clearTimeout(timer);
  }

  private launchContext(): LaunchContext {
    return {
      ...this.context,
      holdings: this.options.holdings,
      jobs: this.jobs,
      inputChecks: this.inputChecks,
      submitted: this.submitter.variables,
      processSettings: this.submitter.process,
      onEnd: this.wake,
    };
  }

  private async perform(action: Action): Promise<void> {
    const { context } = this;
    const { run, plan, ledger, devices } = context;
    switch (action.do) {
      case 'close':
        await closeLaunch(context, action.launch, action.record, this.inherited);
        this.options.holdings.stopNeeding(action.launch.launch);
        return devices.wakeAll();
      case 'charge':
      case 'rebase':
        ledger.append(run, action.drafts);
        return ledger.anchor(run);
      case 'report':
        return ledger.append(run, action.drafts);
      case 'release':
        await releaseLaunch(context, action.launch, action.ending);
        return this.jobs.release(action.launch.launch);
      case 'renew': {
        // The attempt after a preemption is nobody's request, and gives no retries back.
        const request = this.inherited ? this.options.request : null;
        this.inherited = false;
        return renewAttempt(context, request);
      }
      case 'qualify':
        await checkRun(context);
        this.qualified = true;
        return;
      case 'tick':
        ledger.append(run, tickTo(run, context.clock().mono_ms));
        return ledger.anchor(run);
      case 'stop':
        return ledger.append(run, [
          { type: 'launch.stopping', data: { launch: action.launch.launch, failure: action.failure } },
        ]);
      case 'ready': {
        const { launch } = action.launch;
        const text = this.watch.answers.get(launch) ?? null;
        const answer = text === null ? null : ledger.store.blobs.put(text);
        return ledger.append(run, [{ type: 'service.ready', data: { launch, answer } }]);
      }
      case 'settle':
        return settleLaunch(this.launchContext(), action.launch, action.tidy);
      case 'prune':
        return pruneCheckpoints(context, action.stage);
      case 'serve':
        for (const service of plan.services.filter(({ name }) => name === action.service)) {
          await launchService(this.launchContext(), service);
        }
        return;
      case 'launch':
        await devices.promising(action.gpus, () =>
          launchStage(this.launchContext(), action.stage, action.gpus),
        );
        if (action.gpus.length > 0) devices.leave(run.id);
        return;
      case 'queue':
        return ledger.append(run, [
          { type: 'attempt.waiting', data: { stage: action.stage.name, gpus: action.stage.gpus ?? 1 } },
        ]);
      case 'end':
        return endAttempt(context, action.outcome, action.failure);
    }
  }
}
