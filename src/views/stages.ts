/** A run's stages, one per line. */
import { headlineMetrics, isResult } from '../projections/reported/headline.js';
import type { Failure } from '../errors.js';
import { briefMessage } from '../projections/run/log-pointer.js';
import type { RunStatus, StageStatus } from '../projections/status.js';
import { formatMeasurement, formatSeconds } from './format.js';
import { choiceText, reuseText } from './phrases.js';
import { alignColumns, truncateMiddle, type Line, type Span, type Tone } from './screen.js';

const BAR_CELLS = 10;
const SHOWN_METRICS = 2;

const TONES: Readonly<Record<string, Tone>> = {
  running: 'active',
  sealed: 'good',
  completed: 'good',
  queued: 'warning',
  paused: 'warning',
  interrupted: 'warning',
  failed: 'bad',
  exhausted: 'bad',
};

export function stateSpan(state: string): Span {
  return { text: state, tone: TONES[state] };
}

export function bar(share: number, cells = BAR_CELLS): string {
  return `[${'#'.repeat(Math.round(Math.min(1, share) * cells)).padEnd(cells, '-')}]`;
}

export function progressText({ unit, done, total }: NonNullable<StageStatus['progress']>): string {
  return `${unit} ${done}${total === null ? '' : `/${total}`}`;
}

export function jobText(status: NonNullable<StageStatus['job']>): string {
  const { id, state, reason, node, meaning, remedy } = status;
  const job = `${id === null ? 'its job' : `job ${id}`}${node ? ` on ${node}` : ''}`;
  if (state === null) return reason === null ? job : `${job}: no answer from the scheduler (${reason})`;
  if (node && (meaning === 'queued' || meaning === 'running')) return job;
  const why = reason === null ? '' : ` (${[reason, remedy].filter(Boolean).join(': ')})`;
  return meaning === 'queued' ? `${job} is queued${why}` : `${job}: ${state}${why}`;
}

function metricTexts({ metrics }: StageStatus): string[] {
  const results = Object.keys(metrics).filter(isResult);
  const names = headlineMetrics(results.length > 0 ? results : Object.keys(metrics), SHOWN_METRICS);
  return names.map((name) => `${name.replaceAll('_', ' ')} ${formatMeasurement(metrics[name] ?? 'NaN')}`);
}

/** Says why a stage failed, in a line that has already named it. */
export function failureText(stage: string, failure: Failure): string {
  return briefMessage(failure)
    .replace(`the check of stage ${stage} `, 'its check ')
    .replace(`stage ${stage} `, 'it ');
}

function detailText(stage: StageStatus): string {
  const { state, checkpoints, launches, selection, job } = stage;
  const progress = state === 'sealed' ? null : stage.progress;
  const checkpoint = checkpoints.at(-1);
  return [
    stage.doubt && 'in doubt',
    stage.passed_over &&
      (stage.failure ? failureText(stage.name, stage.failure) : 'what it needs has failed'),
    stage.reused && reuseText(stage.reused),
    job && jobText(job),
    progress &&
      (progress.total === null ? '' : `${bar(progress.done / progress.total)} `) + progressText(progress),
    ...metricTexts(stage),
    state !== 'sealed' && typeof checkpoint === 'number' && `checkpoint at ${checkpoint}`,
    selection && choiceText(selection),
    launches > 1 && `${launches} launches`,
  ]
    .filter(Boolean)
    .join(', ');
}

/** Picks the best-ranked items that fit in `rows`, in their original order, and counts the others by state. */
export function fitRows<Item>(
  items: readonly Item[],
  rows: number,
  rank: (item: Item, index: number) => number,
  stateOf: (item: Item) => string,
  omitted: readonly (readonly [state: string, count: number])[] = [],
): { shown: Item[]; rest: Line[] } {
  if (items.length <= rows && omitted.length === 0) return { shown: [...items], rest: [] };
  const ranked = items
    .map((item, index) => ({ item, rank: rank(item, index) }))
    .sort((a, b) => a.rank - b.rank);
  const kept = new Set(ranked.slice(0, Math.max(1, rows - 1)).map(({ item }) => item));
  const counts = new Map<string, number>();
  for (const item of items)
    if (!kept.has(item)) counts.set(stateOf(item), (counts.get(stateOf(item)) ?? 0) + 1);
  for (const [state, count] of omitted) counts.set(state, (counts.get(state) ?? 0) + count);
  const total = [...counts.values()].reduce((sum, count) => sum + count, 0);
  const others = [...counts]
    .map(([state, count]) => `${counts.size > 1 ? count : 'all'} ${state}`)
    .join(', ');
  const rest = counts.size > 0 ? [[`  (--all shows ${total} more: ${others})`]] : [];
  return { shown: items.filter((item) => kept.has(item)), rest };
}

/** A long plan shows the stages that failed or run, and then their neighbours. */
export function stageLines({ stages }: RunStatus, rows: number, columns: number): Line[] {
  const open = stages.findIndex(({ state }) => state !== 'sealed');
  const current = open < 0 ? stages.length : open;
  const urgency = ['failed', 'running', 'queued', 'interrupted'];
  const rank = ({ state }: StageStatus, index: number): number =>
    urgency.includes(state) ? urgency.indexOf(state) - urgency.length : Math.abs(index - current);
  const { shown, rest } = fitRows(stages, rows, rank, ({ state }) => state);
  const cells = shown.map((stage) => {
    const seconds = stage.seconds + (stage.launch?.seconds ?? 0);
    const time = seconds > 0 ? formatSeconds(seconds) : '';
    return [
      truncateMiddle(stage.name, Math.floor(columns / 3)),
      stateSpan(stage.state),
      time,
      detailText(stage),
    ];
  });
  return [...alignColumns(cells, '  '), ...rest];
}
