/** The rule of a `select` stage. The daemon applies it, and every replay applies it again. */
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { FrozenSelect } from '../../events/selection.js';
import type { EventData, LedgerEvent } from '../../events/vocabulary.js';
import { assertLegal, plannedStage, stageLaunch, stageState, succeeded } from './rules.js';
import type { RunState } from './state.js';

export type CandidateMetrics = Pick<EventData<'selection.made'>, 'scores' | 'seconds' | 'baseline'>;

export interface Choice {
  readonly index: number;
  readonly accepted: boolean;
  readonly qualifies: readonly boolean[];
}

/** The smallest double is 5e-324, and none has more than 17 digits. */
const DECIMAL_PLACES = 341;

/** Scales a number's decimal form to an exact integer. In binary, 0.7 would not be within 0.1 of 0.8. */
function decimal(value: number): bigint {
  const [mantissa = '', exponent] = value.toExponential().split('e');
  const [whole = '', fraction = ''] = mantissa.split('.');
  return BigInt(whole + fraction) * 10n ** BigInt(DECIMAL_PLACES + Number(exponent) - fraction.length);
}

function qualifyingCandidates(
  { provided }: FrozenSelect,
  { scores, seconds, baseline }: CandidateMetrics,
): boolean[] {
  return scores.map((score, index) => {
    if (score === null || provided === null) return score !== null;
    const second = seconds?.[index] ?? null;
    if (second === null || baseline === null) return false;
    const excess = decimal(second) - decimal(baseline);
    return (provided.side === 'above' ? excess : -excess) <= decimal(provided.margin);
  });
}

/** Increase this whenever the same scores could lead to another choice. A recipe may freeze it. */
export const SELECTION_RULE_VERSION = 1;

/** Applies the rule. Returns undefined when no candidate has a score. */
export function choose(rule: FrozenSelect, metrics: CandidateMetrics): Choice | undefined {
  const qualifies = qualifyingCandidates(rule, metrics);
  const accepted = qualifies.includes(true);
  const merits = metrics.scores.map((score, index) => {
    if (score === null || (accepted && !qualifies[index])) return -Infinity;
    return rule.goal === 'highest' ? score : -score;
  });
  const best = Math.max(...merits);
  return best === -Infinity ? undefined : { index: merits.indexOf(best), accepted, qualifies };
}

export function recordSelection(
  run: RunState,
  plan: FrozenPlan,
  { data, seq }: LedgerEvent<'selection.made'>,
): void {
  const { select } = plannedStage(plan, data.stage);
  const stage = stageState(run, data.stage);
  assertLegal(select && succeeded(stageLaunch(run, data)), `${data.stage} has no selection to make`);
  assertLegal(stage.selection === null, `${data.stage} has already made its selection`);
  const choice = data.scores.length === select.candidates.length ? choose(select, data) : undefined;
  assertLegal(
    choice?.accepted === data.accepted && select.candidates[choice.index]?.name === data.chosen,
    `the rule of ${data.stage} does not choose ${data.chosen} by those metrics`,
  );
  select.candidates.forEach(({ name, score }, index) => {
    const hasScore = data.scores[index] !== null;
    assertLegal(
      !hasScore || !stageState(run, score.stage).passedOver,
      `${name} has a score, but was passed over`,
    );
  });
  const held = (plan.holdouts ?? []).map((path) => run.inputs.get(path)?.digest);
  const own = new Set(run.looks.filter(({ digest }) => held.includes(digest)).map(({ launch }) => launch));
  assertLegal(data.prior_looks >= own.size, `${data.stage} left out earlier looks at the holdout`);
  const { chosen, accepted, prior_looks, scores, seconds, baseline } = data;
  stage.selection = { seq, chosen, accepted, prior_looks, scores, seconds, baseline };
}
