/** When the hook is due. An end and its `hook.due` share one commit, so a crash cannot separate them. */
import type { Draft, Outcome } from '../../../events/vocabulary.js';
import { budgetShare } from '../../../projections/run/hook.js';
import type { RunContext } from '../../context.js';

type HookContext = Pick<RunContext, 'run' | 'settings' | 'clock'>;

export function warningDue({ run, settings, clock }: HookContext): Draft[] {
  const hook = settings.current?.hook;
  const isDue =
    hook?.on.includes('budget') && !run.hook.warned && budgetShare(run, clock().wall) >= hook.budget;
  return isDue ? [{ type: 'hook.due', data: { on: 'budget' } }] : [];
}

export function hooksDue(context: HookContext, outcome: Outcome): Draft[] {
  const { current } = context.settings;
  // Invalid settings may want this occasion. They are checked again once they are fixed.
  const isWanted = current === undefined || current.hook?.on.includes(outcome);
  return [
    ...(outcome === 'completed' || outcome === 'cancelled' ? [] : warningDue(context)),
    ...(isWanted ? [{ type: 'hook.due', data: { on: outcome } } as const] : []),
  ];
}
