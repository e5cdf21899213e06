/** The daemon has one thread, so a run whose spool is flooded steps aside while other runs start and seal stages. */
import { setImmediate as yieldToLoop, setTimeout as sleep } from 'node:timers/promises';
import { isRoutine } from '../../events/routine.js';
import type { Ledger } from '../../ledger/ledger.js';
import type { Launch } from '../../projections/run/state.js';
import type { RunContext } from '../context.js';
import { readSpool } from './reader.js';

/** A run that has committed only reports for this long is waiting for its own stages. */
const QUIET_MS = 100;
/** A shorter read delays no other run. */
const MIN_BLOCKING_MS = 5;
/** Wait at most 19 ms per ms spent reading, so that a noisy stage keeps 5% of the loop. */
const MAX_BACKOFF_RATIO = 19;
const MAX_WAIT_MS = 1000;
const POLL_MS = 10;

type Reader = Pick<RunContext, 'ledger' | 'run' | 'clock'>;

/** For each ledger, when each run last committed more than a report. */
const lastActivity = new WeakMap<Ledger, Map<string | null, number>>();

function activityByRun({ ledger, clock }: Reader): Map<string | null, number> {
  const known = lastActivity.get(ledger);
  if (known) return known;
  const activity = new Map<string | null, number>();
  lastActivity.set(ledger, activity);
  ledger.committed.subscribe({
    // The last event tells whether the commit was only progress reports.
    next(events) {
      const last = events.at(-1);
      if (last && !isRoutine(last.type)) activity.set(last.run, clock().mono_ms);
    },
    // The daemon exits when its ledger fails.
    error: () => undefined,
  });
  return activity;
}

function othersAreActive(reader: Reader): boolean {
  const activity = activityByRun(reader);
  const now = reader.clock().mono_ms;
  for (const [run, at] of activity) {
    if (now - at >= QUIET_MS) activity.delete(run);
    else if (run !== reader.run.id) return true;
  }
  return false;
}

/** Pauses while other runs are active. Call it after reading spools for `readMs`, and before reading more. */
export async function giveWay(reader: Reader, readMs: number): Promise<void> {
  await yieldToLoop();
  if (readMs < MIN_BLOCKING_MS) return;
  const until = reader.clock().mono_ms + Math.min(MAX_WAIT_MS, readMs * MAX_BACKOFF_RATIO);
  while (othersAreActive(reader) && reader.clock().mono_ms < until) await sleep(POLL_MS);
}

/** Reads all that an ended launch left in its spool. */
export async function drainSpool(context: RunContext, launch: Launch): Promise<void> {
  for (let began = context.clock().mono_ms; readSpool(context, launch, true); began = context.clock().mono_ms)
    await giveWay(context, context.clock().mono_ms - began);
}
