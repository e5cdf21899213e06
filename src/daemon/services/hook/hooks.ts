/** Runs the home's hook for each occasion that is due. It runs under a guard, which outlives the daemon. */
import { rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { errorMessage } from '../../../errors.js';
import type { EventData } from '../../../events/vocabulary.js';
import { launchId, type ExitRecord, type LaunchOrder } from '../../../executors/executor.js';
import { commandArguments } from '../../../executors/guard.js';
import { liveStatus } from '../../../ledger/lookup.js';
import { removeIfEmpty } from '../../../platform/files/durable.js';
import type { Home } from '../../../platform/home.js';
import { LAUNCH_VARIABLE } from '../../../platform/processes.js';
import { launchFiles, type RunLocation } from '../../../platform/run-folder.js';
import { placementOf } from '../../../projections/run/placement.js';
import { openAttempt, type DueHook, type RunState } from '../../../projections/run/state.js';
import { ownEnvironment, passedOn } from '../../../protocol/environment.js';
import { settingsPrefix } from '../../../protocol/process-settings.js';
import type { Settings } from '../../../protocol/settings.js';
import { describeExit } from '../../../scheduler/verdict.js';
import type { Context } from '../../context.js';
import { toFailure } from '../../log.js';
import type { Runners } from '../../run/runners.js';
import { hookFacts, hookVariables, warningDue } from './facts.js';

/** Limits restarts, in case the command itself is what crashes the machine. */
const MAX_STARTS = 3;
const GRACE_MS = 2000;

type Hook = NonNullable<Settings['hook']>;
type Ending = Omit<EventData<'hook.ended'>, 'due'>;

/** The hook's files are in the home, since the run's folder may be gone. A start is numbered by its event's seq. */
function hookLocation(home: Home, run: RunState): RunLocation {
  return { folder: home.path, id: `${run.id}-hook` };
}

export function hookLog(home: Home, run: RunState, started: number): string {
  return launchFiles(hookLocation(home, run), started).log;
}

function judgeExit(record: ExitRecord | null, { starts }: DueHook, log: string): Ending {
  if (record === null || record.cause === 'stopped') {
    return starts < MAX_STARTS
      ? { outcome: 'lost', message: 'was cut off, and is started again' }
      : { outcome: 'failed', message: `was cut off ${starts} times, and is given up` };
  }
  if (record.cause === 'exit' && record.code === 0) return { outcome: 'succeeded', message: null };
  const how = record.cause === 'deadline' ? 'was stopped at its `limit`' : describeExit(record);
  return { outcome: 'failed', message: `${how}; see ${log}` };
}

export class Hooks {
  private hasBegun = false;
  private readonly inProgress = new Set<RunState>();

  constructor(
    private readonly context: Context,
    private readonly runners: Runners,
  ) {
    runners.released.subscribe(() => this.poll());
  }

  /** Whether a hook is running or due. Occasions that wait for valid settings do not keep the daemon alive. */
  get busy(): boolean {
    const { settings } = this.context;
    return this.runs().some(({ hook }) => hook.started !== null || (settings.current && hook.due.length > 0));
  }

  /** Why the hook failed, if it did when it was last run. */
  get problem(): string | undefined {
    if (!this.context.settings.current?.hook) return undefined;
    const [run] = this.context.ledger.state.runs.newest(['hookedAt', { prefix: '' }]);
    const last = run?.hook.last;
    return last?.failure ? `when it was last run, the hook ${last.failure}` : undefined;
  }

  /** Starts running hooks. Call it after interrupted runs are resumed, so that the hook finds their reports written. */
  begin(): void {
    this.hasBegun = true;
    this.poll();
  }

  /** Starts the hooks that are due, and records those that have ended. Returns at once, and never throws. */
  readonly poll = (): void => {
    const { ledger, settings, log } = this.context;
    if (!this.hasBegun || ledger.broken) return;
    for (const run of this.runs()) {
      const mayBecomeDue = settings.current?.hook && openAttempt(run) && this.runners.isDriving(run);
      if (this.inProgress.has(run) || !(mayBecomeDue || run.hook.due.length > 0)) continue;
      this.inProgress.add(run);
      this.advance(run)
        .catch((error: unknown) => {
          if (!ledger.broken)
            log('warning', `run ${run.id}: cannot run the hook: ${toFailure(error, log).message}`);
        })
        .finally(() => this.inProgress.delete(run));
    }
  };

  private runs(): RunState[] {
    return this.context.ledger.state.runs.active();
  }

  private async advance(run: RunState): Promise<void> {
    const { ledger, executors, settings } = this.context;
    const { hook } = run;
    if (openAttempt(run)) ledger.append(run, warningDue({ ...this.context, run }));
    for (let due; (due = hook.due[0]);) {
      if (hook.started !== null) {
        const [location, started] = [hookLocation(ledger.home, run), hook.started];
        const handle = executors.attach({ run: location, launch: started });
        const { state, exit: record } = handle.observe();
        if (state === 'running') return;
        if (state === 'lost') await handle.release();
        const ending = judgeExit(record, due, hookLog(ledger.home, run, started));
        this.end(run, due, ending);
        if (ending.outcome !== 'failed' && due.on !== 'test') this.removeFiles(location, started);
      } else if (!settings.current || this.runners.isWindingUp(run)) {
        return;
      } else if (settings.current.hook && (due.on === 'test' || settings.current.hook.on.includes(due.on))) {
        this.start(run, due, settings.current.hook);
      } else {
        this.end(run, due, { outcome: 'unwanted', message: null });
      }
    }
  }

  private end(run: RunState, due: DueHook, ending: Ending): void {
    this.context.ledger.append(run, [{ type: 'hook.ended', data: { due: due.seq, ...ending } }]);
  }

  private removeFiles(location: RunLocation, started: number): void {
    const { folder } = launchFiles(location, started);
    rmSync(folder, { recursive: true, force: true });
    removeIfEmpty(dirname(folder));
  }

  private start(run: RunState, due: DueHook, hook: Hook): void {
    const { ledger, executors, clock } = this.context;
    ledger.append(run, [{ type: 'hook.started', data: { due: due.seq } }]);
    const started = run.hook.started ?? 0;
    try {
      const location = hookLocation(ledger.home, run);
      const handle = executors.attach({ run: location, launch: started, wake: this.poll });
      try {
        handle.prepare();
        const term = { now: clock(), allowanceMs: hook.limit + GRACE_MS, graceMs: GRACE_MS };
        handle.start(this.launchOrder(run, due, hook, started), term, placementOf().settings);
      } finally {
        handle.detach();
      }
    } catch (error) {
      this.end(run, due, { outcome: 'failed', message: `could not be started: ${errorMessage(error)}` });
    }
  }

  private launchOrder(run: RunState, due: DueHook, hook: Hook, started: number): LaunchOrder {
    const { home } = this.context.ledger;
    const location = hookLocation(home, run);
    const facts = hookFacts(run, due, liveStatus(home, run));
    const factsFile = join(launchFiles(location, started).folder, 'facts.json');
    writeFileSync(factsFile, `${JSON.stringify(facts)}\n`);
    // A file, unlike a pipe, is still there to be read when the daemon is not.
    const withFactsAsInput = ['/bin/sh', '-c', 'facts=$1; shift; exec "$@" < "$facts"', 'hook', factsFile];
    return {
      run: [...settingsPrefix(undefined), ...withFactsAsInput, ...commandArguments(hook.run)],
      check: null,
      environment: {
        ...passedOn(ownEnvironment()),
        ...hookVariables(facts),
        PWD: home.path,
        TRITIUM_HOME: home.path,
        [LAUNCH_VARIABLE]: launchId(location, started),
      },
      outputs: [],
      locks: [],
      whileLocked: null,
    };
  }
}
