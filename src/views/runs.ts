/** Many runs on one screen. If not all fit, those that are running or need attention take priority. */
import type { Forecast } from '../projections/history/forecast.js';
import type { RunStatus } from '../projections/status.js';
import { RECIPES } from '../recipes/index.js';
import { forecastText } from './forecast.js';
import { formatSeconds } from './format.js';
import { stepLines } from './next-steps.js';
import {
  alignColumns,
  heightOf,
  truncateLine,
  truncateMiddle,
  widthOf,
  type Line,
  type Screen,
} from './screen.js';
import { fitRows, progressText, stateSpan } from './stages.js';
import { displayState, paragraphs, sealedCount, stopReason } from './status.js';

const URGENCY = ['running', 'queued', 'interrupted', 'failed', 'exhausted', 'paused'];
const HEADINGS = ['RUN', 'NAME', 'STATE', 'SEALED', 'SPENT'];
/** A narrower screen shows only a prefix of each id, which commands also accept. */
const WIDE_COLUMNS = 110;
const SHORT_ID = 8;
const MIN_FOLDER_CELLS = 10;

/** These can be slow, so they are called only for the runs that are shown. */
export interface RunLookups {
  readonly folder: (run: RunStatus) => string;
  readonly reference: (run: RunStatus) => string;
  readonly forecast: (run: RunStatus) => Forecast | null;
}

function urgencyOf(run: RunStatus): number {
  const rank = URGENCY.indexOf(displayState(run));
  return rank < 0 ? URGENCY.length : rank;
}

function spentText({ budget }: RunStatus): string {
  const spent = formatSeconds(budget.spent_seconds);
  return budget.limit_seconds === null ? spent : `${spent} of ${formatSeconds(budget.limit_seconds)}`;
}

function tableLines(runs: readonly RunStatus[], lookups: RunLookups, columns: number): Line[] {
  const cells = runs.map((run) => [
    columns < WIDE_COLUMNS ? run.id.slice(0, SHORT_ID) : run.id,
    truncateMiddle(run.name, Math.floor(columns / 4)),
    stateSpan(displayState(run)),
    `${sealedCount(run)}/${run.stages.length}`,
    spentText(run),
  ]);
  const [heading = []] = alignColumns([[...HEADINGS, '.'], ...cells]);
  const room = Math.max(MIN_FOLDER_CELLS, columns - widthOf(heading) + 1);
  const rows = runs.map((run, index) => [...(cells[index] ?? []), truncateMiddle(lookups.folder(run), room)]);
  return alignColumns([[...HEADINGS, 'FOLDER'].map((text) => ({ text, tone: 'strong' })), ...rows]);
}

function noteLines(run: RunStatus, lookups: RunLookups, columns: number): Line[] {
  const name = `${truncateMiddle(run.name, Math.floor(columns / 4))}: `;
  const reason = stopReason(run);
  if (reason !== undefined) return [[name, reason]];
  const [stage, ...others] = run.stages.filter(({ state }) => state === 'running');
  const forecast = stage && lookups.forecast(run);
  if (!stage) return [];
  const progress = stage.progress ? `is at ${progressText(stage.progress)}` : 'is running';
  return [
    [name, `${stage.name} ${progress}${others.length > 0 ? `, beside ${others.length} more` : ''}`],
    ...(forecast ? [['  ', forecastText(run, forecast)]] : []),
  ];
}

export function runsView(runs: readonly RunStatus[], lookups: RunLookups, { columns, rows }: Screen): Line[] {
  const byUrgency = runs.toReversed().sort((left, right) => urgencyOf(left) - urgencyOf(right));
  const [first] = byUrgency;
  if (!first) {
    const plan = { command: 'tritium init', purpose: 'write a first plan' };
    const others = RECIPES.flatMap(({ firstStep }) => firstStep ?? []);
    return paragraphs([['No runs yet.']], stepLines([plan, ...others], columns));
  }
  const purpose = 'its stages, and what to do about it';
  const next = stepLines([{ command: `tritium status ${lookups.reference(first)}`, purpose }], columns);
  const free = rows - heightOf(next, columns) - 2;
  const notes: Line[] = [];
  for (const run of byUrgency) {
    const lines = noteLines(run, lookups, columns);
    if (notes.length + lines.length > Math.max(free / 3, free - runs.length - 1)) break;
    notes.push(...lines);
  }
  const ranks = new Map(byUrgency.map((run, rank) => [run, rank]));
  const tableRows = free - (notes.length > 0 ? notes.length + 1 : 0);
  const { shown, rest } = fitRows(runs, tableRows, (run) => ranks.get(run) ?? 0, displayState);
  const above = paragraphs([...tableLines(shown, lookups, columns), ...rest], notes);
  return paragraphs(
    above.map((line) => truncateLine(line, columns)),
    next,
  );
}
