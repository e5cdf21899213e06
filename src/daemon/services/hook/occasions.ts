/** When the hook is due. An end and its `hook.due` share one commit, so no crash can part them. */
import type { Draft, Outcome } from '../../../events/vocabulary.js';
import { budgetShare } from '../../../projections/run/hook.js';
import type { RunContext } from '../../context.js';

type Circumstances = Pick<RunContext, 'run' | 'settings' | 'clock'>;

export function warningDue({ run, settings, clock }: Circumstances): Draft[] {
  const hook = settings.current?.hook;
  const isDue =
    hook?.on.includes('budget') && !run.hook.warned && budgetShare(run, clock().wall) >= hook.budget;
  return isDue ? [{ type: 'hook.due', data: { on: 'budget' } }] : [];
}

export function hooksDue(circumstances: Circumstances, outcome: Outcome): Draft[] {
  const { current } = circumstances.settings;
  // Settings that cannot be read may want it, and are asked again once they are mended.
  const isWanted = current === undefined || current.hook?.on.includes(outcome);
  return [
    ...(outcome === 'completed' || outcome === 'cancelled' ? [] : warningDue(circumstances)),
    ...(isWanted ? [{ type: 'hook.due', data: { on: outcome } } as const] : []),
  ];
}
