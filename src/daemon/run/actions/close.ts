/** Ends a launch in the ledger once its guard has gone: leftovers, last spool lines, then the charge. */
import type { Failure } from '../../../errors.js';
import type { Draft, ExitDoubt } from '../../../events/vocabulary.js';
import { exitNotes, readHeartbeat, readRecord } from '../../../executors/guard.js';
import { launchFiles } from '../../../platform/run-folder.js';
import { deadlineMonoMs, tickTo, unclosedEndMonoMs } from '../../../projections/run/budget.js';
import { failureWithLog } from '../../../projections/run/log-pointer.js';
import type { Launch, RunState } from '../../../projections/run/state.js';
import type { ExitRecord } from '../../../scheduler/decide.js';
import { backgroundDoubt, describeExit } from '../../../scheduler/verdict.js';
import type { RunContext } from '../../context.js';
import { drainSpool } from '../../spool/backlog.js';

/** A free lock does not prove that nothing lives, so a launch with no record is swept before it is charged. */
async function recordOfLost({ run, clock, executor, log }: RunContext, launch: Launch): Promise<ExitRecord> {
  const sameBoot = clock().boot === launch.clock.boot;
  const leftovers = sameBoot ? await executor.endLeftovers(run, launch.launch) : 0;
  if (leftovers > 0)
    log(
      'warning',
      `run ${run.id}: ended ${leftovers} processes that the guard of ${launch.name} left behind`,
    );
  const countedTo = run.budget.countedTo ?? { ...launch.clock, wall: run.latestAt };
  // Leftovers ran on with no guard to stop them, and that time was spent too.
  const ended_mono_ms =
    leftovers > 0
      ? clock().mono_ms
      : unclosedEndMonoMs(
          countedTo,
          deadlineMonoMs(launch),
          clock(),
          readHeartbeat(launchFiles(run, launch.launch)),
        );
  return { cause: 'lost', phase: 'run', code: null, signal: null, ended_mono_ms };
}

/** A service that never came up fails the run. One that dies later fails the stages that use it. */
function startupFailure(
  run: RunState,
  launch: Launch,
  record: ExitRecord,
  inherited: boolean,
): Failure | undefined {
  if (launch.role !== 'service' || launch.ready) return undefined;
  if (launch.failure) return launch.failure;
  if (inherited || launch.stopping || (record.cause !== 'exit' && record.cause !== 'lost')) return undefined;
  const how = record.cause === 'lost' ? 'lost its guard' : describeExit(record);
  return failureWithLog(run.id, launch, `service ${launch.name} ${how} before it was ready`);
}

/** The events that come before `launch.ended`, for what else its guard has recorded. */
export function endNotes(
  run: RunState,
  { launch, name, role, job }: Launch,
  ending: Pick<ExitRecord, 'cause' | 'code' | 'signal'>,
): Draft[] {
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
  // Slurm says so itself of a job, which has another remedy.
  return notes?.out_of_memory && !job ? fail('ran out of memory, and the kernel killed it') : drafts;
}

/** The `doubt` field of `launch.ended`, if the guard's record gives a reason for one. */
export function endDoubt(run: RunState, { launch }: Launch): { doubt?: ExitDoubt } {
  const notes = readRecord(launchFiles(run, launch).exitRecord, exitNotes);
  const doubt = notes && backgroundDoubt(notes);
  return doubt ? { doubt } : {};
}

export async function closeLaunch(
  context: RunContext,
  launch: Launch,
  left: ExitRecord | null,
  inherited: boolean,
): Promise<void> {
  const { run, ledger } = context;
  const record = left ?? (await recordOfLost(context, launch));
  await drainSpool(context, launch);

  const { ended_mono_ms, ...ending } = record;
  const duration_ms = Math.max(0, ended_mono_ms - launch.clock.mono_ms);
  // A guard that was itself frozen may see an exit only after the deadline, and that must not seal.
  if (ending.cause === 'exit' && duration_ms > (launch.allowance_ms ?? Infinity)) ending.cause = 'deadline';
  const failure = run.halting ? undefined : startupFailure(run, launch, record, inherited);
  const halt: Draft[] = failure ? [{ type: 'attempt.halting', data: { outcome: 'failed', failure } }] : [];
  ledger.append(run, [
    ...tickTo(run, ended_mono_ms),
    ...endNotes(run, launch, ending),
    {
      type: 'launch.ended',
      data: { ...ending, launch: launch.launch, duration_ms, ...endDoubt(run, launch) },
    },
    ...halt,
  ]);
}
