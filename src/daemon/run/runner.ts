/** The loop of one run: observe, `decide`, perform the actions, and repeat. */
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import type { Failure } from '../../errors.js';
import { tickTo } from '../../projections/run/budget.js';
import { isQueued, openAttempt, openLaunches } from '../../projections/run/state.js';
import type { Submitter } from '../../protocol/environment.js';
import { decide, type Action, type World } from '../../scheduler/decide.js';
import type { RunContext } from '../context.js';
import { CurveWatch } from '../curves/watch.js';
import { EnvironmentWatch } from '../environment/watch.js';
import { checkRun } from '../integrity/checks.js';
import { InputChecks } from '../integrity/input-checks.js';
import { finishPruning, pruneCheckpoints } from '../integrity/set-aside.js';
import { toFailure } from '../log.js';
import { RunSources } from '../sources/run-sources.js';
import { giveWay } from '../spool/backlog.js';
import { readSpool } from '../spool/reader.js';
import { endAttempt, renewAttempt } from './actions/attempts.js';
import { closeLaunch } from './actions/close.js';
import { launchService, launchStage, type LaunchContext } from './actions/launch.js';
import { reuseOutputs } from './actions/reuse.js';
import { settleLaunch } from './actions/settle.js';
import { LaunchWatch } from './launch-watch.js';
import { Launches } from './launches.js';
import type { RunLocks } from './locks.js';
import { readSamples } from './samples.js';

/** Spools are polled as well as watched, since inotify misses writes from other machines. */
const POLL_MS = 1000;

export interface RunnerOptions {
  readonly runLocks: RunLocks;
  readonly submitter: Submitter;
  /** The open attempt was started by a daemon that has since exited. */
  readonly inherited: boolean;
  readonly qualified: boolean;
  readonly request: string | null;
}

export class Runner {
  /** Settles when the runner stops, with any failure that it could not record in the ledger. */
  readonly done: Promise<Failure | undefined>;
  submitter: Submitter;
  private readonly watch: LaunchWatch;
  private readonly curves: CurveWatch;
  private readonly launches: Launches;
  private readonly sources: RunSources;
  private readonly environment: EnvironmentWatch;
  private readonly inputChecks: InputChecks;
  private readonly unmatched = new Set<string>();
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
    this.curves = new CurveWatch(context);
    this.launches = new Launches(context, () => this.submitter.variables, this.wake);
    this.sources = new RunSources(context);
    this.environment = new EnvironmentWatch(context, () => this.submitter.variables);
    this.inputChecks = new InputChecks(
      context,
      this.sources,
      (launch) => this.launches.handle(launch).observe().state === 'queued',
    );
    this.done = this.drive().finally(() => {
      this.inputChecks.close();
      this.sources.mounts.release({ all: true });
      this.launches.close();
      this.watch.close();
      context.devices.leave(context.run.id);
      options.runLocks.release();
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
        const failure = ledger.broken ?? toFailure(error, log);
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
    if (this.inherited) await this.launches.catchUp();
    else if (!run.halting) await this.environment.recordAttempt();
    const beforeCurves = clock();
    this.woken = false;
    if (await this.curves.tend()) this.woken = true;
    const beforeLooking = clock();
    const world = this.observe();
    const actions = decide(run, plan, world);
    const lookedMs = clock().mono_ms - beforeCurves.mono_ms;
    if (actions.length === 0) this.launches.moveFence(beforeLooking);
    for (const action of actions) await this.perform(action);
    this.watch.update();
    await (actions.length > 0 ? yieldToLoop() : this.sleep(world, lookedMs));
  }

  private observe(): World {
    const { run, devices, clock } = this.context;
    for (const launch of openLaunches(run))
      if (!isQueued(launch) && readSpool(this.context, launch, false)) this.woken = true;
    for (const launch of openLaunches(run))
      if (!isQueued(launch) && readSamples(this.context, launch)) this.woken = true;
    const observed = this.launches.observe();
    const { inherited, qualified, unmatched } = this;
    const freeGpus = devices.freeFor(run.id, this.submitter.gpus);
    return {
      now: clock(),
      observed,
      answered: new Set(this.watch.answers.keys()),
      freeGpus,
      inherited,
      qualified,
      unmatched,
    };
  }

  private async sleep({ observed }: World, lookedMs: number): Promise<void> {
    const { run, devices } = this.context;
    if (run.waiting) devices.join(run.id, { visible: this.submitter.gpus, wake: this.wake });
    if (this.woken) return giveWay(this.context, lookedMs);
    const asked = [...observed.values()].map(({ pollMs }) => pollMs ?? POLL_MS);
    const delayMs = Math.min(POLL_MS, this.curves.sleepMs(), ...asked);
    let timer: NodeJS.Timeout | undefined;
    await new Promise<void>((resolve) => {
      this.resumeLoop = resolve;
      timer = setTimeout(resolve, delayMs);
    });
    clearTimeout(timer);
  }

  private launchContext(): LaunchContext {
    return {
      ...this.context,
      runLocks: this.options.runLocks,
      launches: this.launches,
      sources: this.sources,
      environment: this.environment,
      inputChecks: this.inputChecks,
      submitted: this.submitter.variables,
      processSettings: this.submitter.process,
    };
  }

  private async perform(action: Action): Promise<void> {
    const { context } = this;
    const { run, plan, ledger, devices } = context;
    switch (action.do) {
      case 'close':
        this.sources.mounts.recordExposures(action.launch);
        this.environment.afterLaunch(action.launch, action.ending, this.inherited);
        await closeLaunch(
          { ...this.launchContext(), curves: this.curves },
          action.launch,
          action.ending,
          this.inherited,
        );
        this.options.runLocks.stopNeeding(action.launch.launch);
        return devices.wakeAll();
      case 'charge':
        ledger.append(run, action.drafts);
        return ledger.anchor(run);
      case 'report':
        return ledger.append(run, action.drafts);
      case 'renew': {
        // No user requested the attempt after a preemption, so it restores no retries.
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
      case 'reuse':
        if (await reuseOutputs(this.launchContext(), action.stage)) return devices.leave(run.id);
        this.unmatched.add(action.stage.name);
        return;
      case 'launch':
        // The run that held the GPUs may have sealed an equal stage meanwhile.
        if (run.waiting?.stage === action.stage.name && this.unmatched.delete(action.stage.name)) {
          const search = (): Promise<void> => this.perform({ do: 'reuse', stage: action.stage });
          await devices.withReserved(action.gpus, search);
          if (!this.unmatched.has(action.stage.name)) return;
        }
        await devices.withReserved(action.gpus, () =>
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
