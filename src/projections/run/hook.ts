/** Folds the queue of occasions for which the hook is due. Nothing here affects the run itself. */
import type { LedgerEvent } from '../../events/vocabulary.js';
import { assertLegal } from './rules.js';
import type { RunState } from './state.js';

export function queueHook(
  { hook, attempts }: RunState,
  { seq, at, data: { on, failure } }: LedgerEvent<'hook.due'>,
): void {
  hook.due.push({ seq, at, on, attempt: attempts.length, ...(failure && { failure }), starts: 0 });
  hook.warned ||= on === 'budget';
}

export function startHook({ hook }: RunState, { seq, data }: LedgerEvent<'hook.started'>): void {
  const [next] = hook.due;
  assertLegal(next?.seq === data.due && hook.started === null, 'a hook was started out of turn');
  next.starts++;
  hook.started = seq;
}

export function endHook({ hook }: RunState, { at, data }: LedgerEvent<'hook.ended'>): void {
  const [next] = hook.due;
  assertLegal(next?.seq === data.due, 'a hook was ended out of turn');
  hook.started = null;
  if (data.outcome === 'lost') return;
  hook.due.shift();
  if (data.outcome === 'unwanted') return;
  hook.last = { due: next.seq, on: next.on, at, failure: data.message };
  if (data.outcome === 'failed') hook.failures++;
}

/** The share of the budget used: of the limit, or of the time from creation to the deadline, whichever is larger. */
export function budgetShare({ budget, createdAt }: RunState, wall: number): number {
  const { limit_ms, deadline } = budget.terms;
  const ofDeadline = deadline === null ? 0 : (wall - createdAt) / Math.max(1, deadline - createdAt);
  return Math.max(budget.spentMs / (limit_ms ?? Infinity), ofDeadline);
}
