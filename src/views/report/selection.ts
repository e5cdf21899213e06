/** The choices that a plan's `select` stages made. */
import type { FrozenSelect } from '../../events/selection.js';
import { choose } from '../../projections/run/selection.js';
import type { StageState } from '../../projections/run/state.js';
import { choiceText } from '../selection.js';
import { html, type Markup } from './html.js';
import { badge, figureText, table, type Fact } from './parts.js';
import type { ReportedRun } from './reported-run.js';

interface Made {
  readonly stage: string;
  readonly rule: FrozenSelect;
  readonly selection: NonNullable<StageState['selection']>;
}

function selectionsOf({ run, plan }: ReportedRun): Made[] {
  return plan.stages.flatMap(({ name: stage, select: rule }) => {
    const selection = run.stages.get(stage)?.selection;
    return rule && selection ? [{ stage, rule, selection }] : [];
  });
}

function figureName({ candidates }: FrozenSelect, which: 'score' | 'second'): string {
  const keys = candidates[0]?.[which]?.keys ?? [];
  return keys.length > 0 ? keys.join('.') : which;
}

export function selectionFigures(reported: ReportedRun): Fact[] {
  return selectionsOf(reported).map(({ stage, rule, selection: { chosen, scores } }, _index, all) => {
    const score = scores[rule.candidates.findIndex(({ name }) => name === chosen)] ?? null;
    return {
      name: all.length > 1 ? `Selected by ${stage}` : 'Selected',
      value: chosen,
      detail: `${figureName(rule, 'score')} ${figureText(score)}`,
    };
  });
}

function madeView({ stage, rule, selection }: Made): Markup {
  const { chosen, scores, seconds, baseline } = selection;
  const qualifies = choose(rule, selection)?.qualifies ?? [];
  const rows = rule.candidates.map(({ name }, index) => [
    html`${name} ${name === chosen && badge('chosen')} ${!qualifies[index] && badge('ruled out')}`,
    figureText(scores[index] ?? null),
    ...(seconds ? [figureText(seconds[index] ?? null)] : []),
  ]);
  const [score, second] = [figureName(rule, 'score'), figureName(rule, 'second')];
  const proviso =
    rule.provided &&
    `, with ${second} at most ${rule.provided.margin} ${rule.provided.side} ${figureText(baseline)}`;
  return html`${table(['Candidate', score, ...(seconds ? [second] : [])], rows, 'figures')}
    <p class="note">
      Stage ${stage} ${choiceText(selection)}. Its rule: the ${rule.goal} ${score}${proviso}.
    </p>`;
}

export function selectionView(reported: ReportedRun): Markup | undefined {
  const made = selectionsOf(reported);
  return made.length > 0 ? html`${made.map(madeView)}` : undefined;
}
