/** Ends a launch in the ledger once nothing of it runs: leftovers, last reports, then the charge. */
import type { Failure } from '../../../errors.js';
import type { Draft } from '../../../events/vocabulary.js';
import { exitNotes, readRecord, type ExitNotes } from '../../../executors/guard.js';
import { launchFiles } from '../../../platform/run-folder.js';
import { lostEndMonoMs, tickTo } from '../../../projections/run/budget.js';
import { failureWithLog } from '../../../projections/run/log-pointer.js';
import type { Launch } from '../../../projections/run/state.js';
import type { Ending } from '../../../scheduler/jobs.js';
import {
  backgroundDoubt,
  describeExit,
  describeFailedExit,
  endedFromOutside,
} from '../../../scheduler/verdict.js';
import { stallDue } from '../../services/hook/facts.js';
import type { CurveWatch } from '../../curves/watch.js';
import { isolationHint } from '../isolation-hint.js';
import { kernelKill, resourceFailure } from '../resource-failures.js';
import { readSamples } from '../samples.js';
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

/** Returns why a launch failed, if the guard's notes say more than its exit status does. */
function notedFailure(
  { run, plan }: LaunchContext,
  launch: Launch,
  ending: Ending,
  notes: ExitNotes,
): Failure | undefined {
  const subject = `${launch.role} ${launch.name}`;
  if (launch.role === 'service')
    return notes.out_of_memory
      ? failureWithLog(run.id, launch, ...kernelKill(subject, ending, notes))
      : undefined;
  const failure = resourceFailure(run, plan, launch, ending, notes);
  if (failure) return failure;
  if (ending.cause !== 'exit' || notes.crashed === undefined) return undefined;
  const what = `left ${notes.crashed} running in the background, which then ${describeExit(ending)}`;
  return failureWithLog(run.id, launch, `${subject} ${what}`);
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

export async function closeLaunch(
  context: LaunchContext & { readonly curves: CurveWatch },
  launch: Launch,
  known: Ending | null,
  inherited: boolean,
): Promise<void> {
  const { run, ledger, launches } = context;
  // A free lock does not prove that nothing lives, so leftovers are killed before the launch is charged.
  const leftovers = await launches.handle(launch).release();
  const ending = known ?? lostEnding(context, launch, leftovers);
  await context.curves.drain(launch);
  while (readSamples(context, launch));
  const notes = readRecord(launchFiles(run, launch.launch).exitRecord, exitNotes) ?? {};
  const { killed: processes = [], usage } = notes;
  const [noted, doubt] = [notedFailure(context, launch, ending, notes), backgroundDoubt(notes)];
  const startup = run.halting ? undefined : startupFailure(context, launch, ending, inherited);
  const before: Draft[] =
    processes.length > 0 ? [{ type: 'launch.killed', data: { launch: launch.launch, processes } }] : [];
  if (noted) before.push({ type: 'launch.stopping', data: { launch: launch.launch, failure: noted } });
  else before.push(...isolationNote(context, launch, ending));
  const after: Draft[] = noted && ending.cause === 'stall' ? stallDue(context, noted) : [];
  if (startup)
    after.push({ type: 'attempt.halting', data: { outcome: 'failed', failure: noted ?? startup } });
  ledger.append(run, [
    // A job was charged when it stopped running.
    ...(launch.job ? [] : tickTo(run, launch.clock.mono_ms + ending.duration_ms)),
    ...before,
    {
      type: 'launch.ended',
      data: { ...ending, launch: launch.launch, ...(doubt && { doubt }), ...(usage && { usage }) },
    },
    ...after,
  ]);
  launches.forget(launch.launch);
}
