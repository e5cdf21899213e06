/** When the hook is due, and what it is told. Users' scripts rely on these names: only add to them. */
import type { Failure } from '../../../errors.js';
import type { Draft, Outcome } from '../../../events/vocabulary.js';
import { maskTokens } from '../../../formats/credentials.js';
import { budgetShare } from '../../../projections/run/hook.js';
import type { DueHook, RunState } from '../../../projections/run/state.js';
import type { RunStatus } from '../../../projections/status.js';
import type { Environment } from '../../../protocol/environment.js';
import type { RunContext } from '../../context.js';

export interface HookFacts {
  readonly version: 1;
  /** The same each time that this occasion is delivered. */
  readonly id: string;
  readonly event: DueHook['on'];
  readonly at: number;
  readonly attempt: number;
  /** One line for people. */
  readonly text: string;
  readonly failure: Failure | null;
  /** The run's status when the command starts, which may be later than `at`. */
  readonly run: RunStatus;
}

const OCCASION_TEXT: Readonly<Record<DueHook['on'], string>> = {
  completed: 'completed',
  failed: 'failed',
  exhausted: 'has spent its budget',
  paused: 'was paused',
  cancelled: 'was cancelled',
  interrupted: 'was interrupted, and goes on',
  budget: 'is nearing the end of its budget',
  stall: 'has a stage that hung',
  test: 'is the subject of a test of this hook',
};

function budgetText({ spent_seconds, limit_seconds, deadline }: RunStatus['budget']): string {
  const parts = [];
  if (limit_seconds !== null) parts.push(`${Math.round((100 * spent_seconds) / limit_seconds)}% is spent`);
  if (deadline !== null) parts.push(`its deadline is ${new Date(deadline).toISOString()}`);
  return parts.join(', and ');
}

/** Masks tokens in a value. Old ledgers may hold some, and a hook often posts its input to other services. */
function masked<Value>(value: Value): Value {
  const text = JSON.stringify(value, (_key, each: unknown) =>
    typeof each === 'string' ? maskTokens(each) : each,
  );
  return JSON.parse(text) as Value;
}

export function hookFacts(run: RunState, due: DueHook, status: RunStatus): HookFacts {
  const { seq, on, at, attempt } = due;
  const ended = run.attempts[attempt - 1]?.ended;
  const failure = masked(due.failure ?? (ended?.outcome === on ? ended.failure : null));
  const cause = on === 'failed' || on === 'exhausted' || on === 'stall' ? failure?.message : undefined;
  const detail = on === 'budget' ? budgetText(status.budget) : cause;
  const summary = `run ${run.name} (${run.id}) ${OCCASION_TEXT[on]}${detail === undefined ? '' : `: ${detail}`}`;
  const text = summary.replace(/\p{Cc}+/gu, ' ');
  return { version: 1, id: `${run.id}-${seq}`, event: on, at, attempt, text, failure, run: masked(status) };
}

export function hookVariables({ id, event, text, run }: HookFacts): Environment {
  return {
    TRITIUM_HOOK_ID: id,
    TRITIUM_HOOK_EVENT: event,
    TRITIUM_HOOK_TEXT: text,
    TRITIUM_RUN: run.id,
    TRITIUM_RUN_NAME: run.name,
    TRITIUM_RUN_FOLDER: run.folder,
  };
}

type HookContext = Pick<RunContext, 'run' | 'settings' | 'clock'>;

export function warningDue({ run, settings, clock }: HookContext): Draft[] {
  const hook = settings.current?.hook;
  const isDue =
    hook?.on.includes('budget') && !run.hook.warned && budgetShare(run, clock().wall) >= hook.budget;
  return isDue ? [{ type: 'hook.due', data: { on: 'budget' } }] : [];
}

/** Invalid settings may want any occasion. They are checked again once they are fixed. */
function mayBeWanted({ settings: { current } }: HookContext, on: Outcome | 'stall'): boolean {
  return current === undefined || current.hook?.on.includes(on) === true;
}

/** The occasion shares the commit of the stalled launch's end. */
export function stallDue(context: HookContext, failure: Failure): Draft[] {
  return mayBeWanted(context, 'stall') ? [{ type: 'hook.due', data: { on: 'stall', failure } }] : [];
}

/** The occasions that an attempt's end brings. They share its commit, so that a crash cannot separate them. */
export function hooksDue(context: HookContext, outcome: Outcome): Draft[] {
  return [
    ...(outcome === 'completed' || outcome === 'cancelled' ? [] : warningDue(context)),
    ...(mayBeWanted(context, outcome) ? [{ type: 'hook.due', data: { on: outcome } } as const] : []),
  ];
}
