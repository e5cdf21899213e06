/** The experiment's part of the HTML report. */
import { z } from 'zod';
import { choiceText } from '../../views/phrases.js';
import { html, type Markup } from '../../views/report/html.js';
import { badge, meter, table, type Fact, type ReportedRun } from '../../views/report/parts.js';
import type { RecipeView } from '../recipe.js';
import { sha256Of } from './files.js';
import type { ExperimentParams } from './rules/documents.js';
import { KINDS, SELECTION_STAGE, stepLabel, SUMMARY_FILE } from './rules/layout.js';
import type { ExperimentRecord } from './rules/records.js';
import { experimentResults, type SuiteScores } from './rules/results.js';
import { fixed, signed } from './summary/markdown.js';

const MEASURES = { agent: 'Agent reward', math: 'Math accuracy' };

function suitesOn(split: SuiteScores['split'], { plan, history }: ReportedRun): SuiteScores[] {
  return experimentResults(plan.params as ExperimentParams, history.results).filter(
    (suite) => suite.split === split,
  );
}

function headline(reported: ReportedRun): Fact[] {
  const [baseline, candidate] = suitesOn('test', reported);
  if (!baseline || !candidate) return [];
  return KINDS.map((kind) => ({
    name: `${MEASURES[kind]} on TEST`,
    value: fixed(candidate[kind]),
    detail: `from ${fixed(baseline[kind])}`,
  }));
}

function devView(reported: ReportedRun): Markup | undefined {
  const selection = reported.run.stages.get(SELECTION_STAGE)?.selection;
  const rows = suitesOn('dev', reported).map(({ model, agent, math }) => {
    const isChosen = typeof model === 'number' && stepLabel(model) === selection?.chosen;
    return [
      html`${typeof model === 'number' ? `Step ${model}` : 'Baseline'} ${isChosen && badge('chosen')}`,
      meter(agent, isChosen ? '' : 'muted'),
      fixed(agent),
      fixed(math),
    ];
  });
  if (rows.length === 0) return undefined;
  return html`${table(['DEV', '', MEASURES.agent, MEASURES.math], rows, 'figures')}
  ${selection && html`<p class="note">The frozen rule ${choiceText(selection)}.</p>`}`;
}

function testView(reported: ReportedRun): Markup | undefined {
  const [baseline, candidate] = suitesOn('test', reported);
  if (!baseline || !candidate) return undefined;
  const test = sealedIntervals(reported);
  const rows = KINDS.map((kind) => [
    MEASURES[kind],
    fixed(baseline[kind]),
    fixed(candidate[kind]),
    signed(candidate[kind] - baseline[kind]),
    test ? (test[kind].interval?.map(signed).join(' to ') ?? 'none') : '–',
  ]);
  const header = [
    'TEST',
    'Baseline',
    'Chosen',
    'Difference',
    test ? `${100 * test.confidence}% interval` : 'Interval',
  ];
  return html`${table(header, rows, 'figures')}
    <p class="note">
      ${test?.method ?? 'The intervals are in the sealed summary, which is not available.'}
    </p>`;
}

function results(reported: ReportedRun): Markup | undefined {
  const dev = devView(reported);
  return dev && html`${dev}${testView(reported)}`;
}

const comparison = z.object({ interval: z.tuple([z.number(), z.number()]).nullable() });
const summary = z.object({
  test: z.object({ confidence: z.number(), method: z.string(), agent: comparison, math: comparison }),
});

/** Reads the TEST intervals from the summary, if it has the digest in the ledger. No event holds them. */
function sealedIntervals({ history, readOutput }: ReportedRun): z.infer<typeof summary>['test'] | undefined {
  const record = history.results.findLast(({ kind }) => kind === 'summary')?.data as
    ExperimentRecord<'summary'> | undefined;
  const bytes = record && readOutput(SUMMARY_FILE);
  if (!bytes || sha256Of(bytes) !== record.summary_sha256) return undefined;
  try {
    return summary.parse(JSON.parse(bytes.toString())).test;
  } catch {
    return undefined;
  }
}

export const experimentView: RecipeView = { resultKinds: ['report', 'summary'], headline, results };
