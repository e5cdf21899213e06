/** The daemon has one thread, so a run whose spool is flooded steps aside while other runs start and seal stages. */
import { setImmediate as yieldToLoop, setTimeout as sleep } from 'node:timers/promises';
import type { Ledger } from '../../ledger/ledger.js';
import type { Launch } from '../../projections/run/state.js';
import type { RunContext } from '../context.js';
import { readSpool } from './reader.js';

/** A run that has made no move for this long is waiting for its own stages. */
const QUIET_MS = 100;
/** A read that is shorter holds nobody up. */
const SHORTEST_HOLD_UP_MS = 5;
/** So a flood still gets a twentieth of the time. */
const MOST_WAIT_FOR_EACH_MS = 19;
const LONGEST_WAIT_MS = 1000;
const POLL_MS = 10;
const NO_MOVE = /^(stage\.(progress|metric|record|refusal)|checkpoint\.\w+|spool\.rejected|budget\.tick)$/;

type Reader = Pick<RunContext, 'ledger' | 'run' | 'clock'>;

/** For each ledger, when each run last committed more than a report. */
const lastMoves = new WeakMap<Ledger, Map<string | null, number>>();

function movesIn({ ledger, clock }: Reader): Map<string | null, number> {
  const known = lastMoves.get(ledger);
  if (known) return known;
  const moves = new Map<string | null, number>();
  lastMoves.set(ledger, moves);
  ledger.committed.subscribe({
    // A commit is all reports or has none at its end.
    next(events) {
      const last = events.at(-1);
      if (last && !NO_MOVE.test(last.type)) moves.set(last.run, clock().mono_ms);
    },
    // The daemon leaves when its ledger fails.
    error: () => undefined,
  });
  return moves;
}

function othersAreMoving(reader: Reader): boolean {
  const moves = movesIn(reader);
  const now = reader.clock().mono_ms;
  for (const [run, at] of moves) {
    if (now - at >= QUIET_MS) moves.delete(run);
    else if (run !== reader.run.id) return true;
  }
  return false;
}

/** Call it after reading spools for `readMs`, and before reading more. */
export async function giveWay(reader: Reader, readMs: number): Promise<void> {
  await yieldToLoop();
  if (readMs < SHORTEST_HOLD_UP_MS) return;
  const until = reader.clock().mono_ms + Math.min(LONGEST_WAIT_MS, readMs * MOST_WAIT_FOR_EACH_MS);
  while (othersAreMoving(reader) && reader.clock().mono_ms < until) await sleep(POLL_MS);
}

/** Reads all that an ended launch left in its spool. */
export async function drainSpool(context: RunContext, launch: Launch): Promise<void> {
  for (let began = context.clock().mono_ms; readSpool(context, launch, true); began = context.clock().mono_ms)
    await giveWay(context, context.clock().mono_ms - began);
}
