/** Ends a launch in the ledger once nothing of it runs: leftovers, last spool lines, then the charge. */
import type { Failure } from '../../../errors.js';
import type { Draft, ExitDoubt } from '../../../events/vocabulary.js';
import { exitNotes, readRecord } from '../../../executors/guard.js';
import { launchFiles } from '../../../platform/run-folder.js';
import { lostEndMonoMs, tickTo } from '../../../projections/run/budget.js';
import { failureWithLog } from '../../../projections/run/log-pointer.js';
import type { Launch, RunState } from '../../../projections/run/state.js';
import type { Ending } from '../../../scheduler/jobs.js';
import {
  backgroundDoubt,
  describeExit,
  describeFailedExit,
  endedFromOutside,
} from '../../../scheduler/verdict.js';
import { drainSpool } from '../../spool/backlog.js';
import { isolationHint } from '../isolation-hint.js';
import type { LaunchContext } from './launch.js';

/** Returns the ending of a launch on this machine that left no record, after `leftovers` of its processes were killed. */
function lostEnding({ run, clock, log, launches }: LaunchContext, launch: Launch, leftovers: number): Ending {
  if (leftovers > 0)
    log(
      'warning',
      `run ${run.id}: ended ${leftovers} processes that the guard of ${launch.name} left behind`,
    );
  const [now, { heartbeat }] = [clock(), launches.handle(launch).observe()];
  // Leftovers kept running with no guard to stop them, and that time was spent too.
  const ranUntilNow = leftovers > 0 && now.boot === launch.clock.boot;
  const endMs = ranUntilNow ? now.mono_ms : lostEndMonoMs(run, launch, now, heartbeat);
  const duration_ms = Math.max(0, endMs - launch.clock.mono_ms);
  return { cause: 'lost', phase: 'run', code: null, signal: null, duration_ms };
}

/** A service that never came up fails the run. One that dies later fails the stages that use it. */
function startupFailure(
  { run, plan }: LaunchContext,
  launch: Launch,
  ending: Ending,
  inherited: boolean,
): Failure | undefined {
  if (launch.status.phase !== 'starting') return undefined;
  if (launch.failure) return launch.failure;
  if (inherited || launch.stopping || (ending.cause !== 'exit' && ending.cause !== 'lost')) return undefined;
  const how = ending.cause === 'lost' ? 'lost its guard' : describeExit(ending);
  const hint = isolationHint(run, plan, launch);
  return failureWithLog(run.id, launch, `service ${launch.name} ${how} before it was ready`, hint);
}

/** Returns the events for the guard's notes, which come before `launch.ended`. */
function endNotes(run: RunState, { launch, name, role, job }: Launch, ending: Ending): Draft[] {
  const notes = readRecord(launchFiles(run, launch).exitRecord, exitNotes);
  const processes = notes?.killed ?? [];
  const drafts: Draft[] =
    processes.length > 0 ? [{ type: 'launch.killed', data: { launch, processes } }] : [];
  const fail = (what: string): Draft[] => {
    const failure = failureWithLog(run.id, { name }, `stage ${name} ${what}`);
    return [...drafts, { type: 'launch.stopping', data: { launch, failure } }];
  };
  if (role !== 'stage' || ending.cause !== 'exit') return drafts;
  if (notes?.crashed !== undefined && !notes.out_of_memory)
    return fail(`left ${notes.crashed} running in the background, which then ${describeExit(ending)}`);
  // A job's executor reports this itself, with its own remedy.
  return notes?.out_of_memory && !job ? fail('ran out of memory, and the kernel killed it') : drafts;
}

/** Returns the event that fails a stage with a remedy, if isolation may have been the cause. */
function isolationNote({ run, plan }: LaunchContext, launch: Launch, ending: Ending): Draft[] {
  const hasFailed = ending.cause === 'exit' && ending.code !== 0 && ending.phase !== 'sync';
  if (launch.role !== 'stage' || launch.stopping || launch.failure || !hasFailed) return [];
  const hint = endedFromOutside(ending) ? undefined : isolationHint(run, plan, launch);
  if (hint === undefined) return [];
  const failure = failureWithLog(run.id, launch, describeFailedExit(launch, ending), hint);
  return [{ type: 'launch.stopping', data: { launch: launch.launch, failure } }];
}

/** Returns the `doubt` field of `launch.ended`, if the guard's record gives a reason for one. */
function endDoubt(run: RunState, { launch }: Launch): { doubt?: ExitDoubt } {
  const notes = readRecord(launchFiles(run, launch).exitRecord, exitNotes);
  const doubt = notes && backgroundDoubt(notes);
  return doubt ? { doubt } : {};
}

export async function closeLaunch(
  context: LaunchContext,
  launch: Launch,
  known: Ending | null,
  inherited: boolean,
): Promise<void> {
  const { run, ledger, launches } = context;
  // A free lock does not prove that nothing lives, so leftovers are killed before the launch is charged.
  const leftovers = await launches.handle(launch).release();
  const ending = known ?? lostEnding(context, launch, leftovers);
  await drainSpool(context, launch);
  const failure = run.halting ? undefined : startupFailure(context, launch, ending, inherited);
  const halt: Draft[] = failure ? [{ type: 'attempt.halting', data: { outcome: 'failed', failure } }] : [];
  const notes = endNotes(run, launch, ending);
  const isExplained = notes.some(({ type }) => type === 'launch.stopping');
  ledger.append(run, [
    // A job was charged when it stopped running.
    ...(launch.job ? [] : tickTo(run, launch.clock.mono_ms + ending.duration_ms)),
    ...notes,
    ...(isExplained ? [] : isolationNote(context, launch, ending)),
    { type: 'launch.ended', data: { ...ending, launch: launch.launch, ...endDoubt(run, launch) } },
    ...halt,
  ]);
  launches.forget(launch.launch);
}
