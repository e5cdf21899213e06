/** The choices that a plan's `select` stages made. */
import type { FrozenSelect } from '../../events/selection.js';
import { scoreName } from '../../projections/comparing/members.js';
import { choose } from '../../projections/run/selection.js';
import { choiceText } from '../phrases.js';
import { html, type Markup } from './html.js';
import { badge, metricText, table, type Fact, type ReportedRun } from './parts.js';

function selectionsOf({ run, plan }: ReportedRun) {
  return plan.stages.flatMap(({ name: stage, select: rule }) => {
    const { selection, without = [] } = run.stages.get(stage) ?? {};
    return rule && selection ? [{ stage, rule, selection, without }] : [];
  });
}

function figureName({ candidates }: FrozenSelect, which: 'score' | 'second'): string {
  return scoreName(candidates[0]?.[which]?.keys ?? [], which);
}

export function selectionFacts(reported: ReportedRun): Fact[] {
  return selectionsOf(reported).map(({ stage, rule, selection: { chosen, scores } }, _index, all) => {
    const score = scores[rule.candidates.findIndex(({ name }) => name === chosen)] ?? null;
    return {
      name: all.length > 1 ? `Selected by ${stage}` : 'Selected',
      value: chosen,
      detail: `${figureName(rule, 'score')} ${metricText(score)}`,
    };
  });
}

function selectionTable({
  stage,
  rule,
  selection,
  without,
}: ReturnType<typeof selectionsOf>[number]): Markup {
  const { chosen, scores, seconds, baseline } = selection;
  const qualifies = choose(rule, selection)?.qualifies ?? [];
  const rows = rule.candidates.map(({ name }, index) => [
    html`${name} ${name === chosen && badge('chosen')}
    ${!qualifies[index] && badge(without.includes(name) ? 'passed over' : 'ruled out')}`,
    metricText(scores[index] ?? null),
    ...(seconds ? [metricText(seconds[index] ?? null)] : []),
  ]);
  const [score, second] = [figureName(rule, 'score'), figureName(rule, 'second')];
  const condition =
    rule.provided &&
    `, with ${second} at most ${rule.provided.margin} ${rule.provided.side} ${metricText(baseline)}`;
  return html`${table(['Candidate', score, ...(seconds ? [second] : [])], rows, 'figures')}
    <p class="note">
      Stage ${stage} ${choiceText(selection)}. Its rule: the ${rule.goal} ${score}${condition}.
    </p>`;
}

export function selectionView(reported: ReportedRun): Markup | undefined {
  const made = selectionsOf(reported);
  return made.length > 0 ? html`${made.map(selectionTable)}` : undefined;
}
