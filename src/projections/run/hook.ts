/** What the home's hook is still to be told of a run. None of it bears on the run itself. */
import type { LedgerEvent } from '../../events/vocabulary.js';
import { demand } from './rules.js';
import type { RunState } from './state.js';

export function queueHook(
  { hook, attempts }: RunState,
  { seq, at, data: { on } }: LedgerEvent<'hook.due'>,
): void {
  hook.due.push({ seq, at, on, attempt: attempts.length, starts: 0 });
  hook.warned ||= on === 'budget';
}

export function startHook({ hook }: RunState, { seq, data }: LedgerEvent<'hook.started'>): void {
  const [next] = hook.due;
  demand(next?.seq === data.due && hook.started === null, 'a hook was started out of turn');
  next.starts++;
  hook.started = seq;
}

export function endHook({ hook }: RunState, { at, data }: LedgerEvent<'hook.ended'>): void {
  const [next] = hook.due;
  demand(next?.seq === data.due, 'a hook was ended out of turn');
  hook.started = null;
  if (data.outcome === 'lost') return;
  hook.due.shift();
  if (data.outcome === 'unwanted') return;
  hook.last = { due: next.seq, on: next.on, at, failure: data.message };
  if (data.outcome === 'failed') hook.failures++;
}

/** The larger of the shares that are gone: of the limit, and of the time from the run's creation to its deadline. */
export function budgetShare({ budget, createdAt }: RunState, wall: number): number {
  const { limit_ms, deadline } = budget.terms;
  const ofDeadline = deadline === null ? 0 : (wall - createdAt) / Math.max(1, deadline - createdAt);
  return Math.max(budget.spentMs / (limit_ms ?? Infinity), ofDeadline);
}
