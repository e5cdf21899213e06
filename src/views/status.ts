/** The two screens of `status`: one run with its stages, budget, problems and next steps, or a table of many runs. */
import type { DisplacedOutput } from '../evidence/displacement.js';
import { namesText } from '../projections/history/enforcement.js';
import type { Forecast } from '../projections/history/forecast.js';
import { doubtCause } from '../projections/run/doubt.js';
import { briefMessage } from '../projections/run/log-pointer.js';
import type { RunStatus } from '../projections/status.js';
import type { Standing } from '../projections/table/indexes.js';
import { RECIPES } from '../recipes/index.js';
import { changeText } from './environment.js';
import { counted, formatSeconds } from './format.js';
import { stepLines, type NextStep } from './next-steps.js';
import { forecastText, whereaboutsText } from './phrases.js';
import {
  alignColumns,
  heightOf,
  truncateLine,
  truncateMiddle,
  widthOf,
  wrap,
  type Line,
  type Screen,
  type Tone,
} from './screen.js';
import { bar, fitRows, progressText, stageLines, stateSpan } from './stages.js';
import { usageTexts } from './usage.js';

const LABEL_CELLS = 12;
const MIN_STAGE_ROWS = 3;
const MAX_USAGE_ROWS = 3;
const MAX_MESSAGE_ROWS = 5;
const MAX_DISPLACED_ROWS = 4;
const URGENCY = ['running', 'queued', 'interrupted', 'failed', 'exhausted', 'paused'];
const HEADINGS = ['RUN', 'NAME', 'STATE', 'SEALED', 'SPENT'];
/** A narrower screen shows only a prefix of each id, which commands also accept. */
const WIDE_COLUMNS = 110;
const SHORT_ID = 8;
const MIN_FOLDER_CELLS = 10;

export interface RunDetails {
  readonly run: RunStatus;
  /** The run's folder, as the user would type it. */
  readonly folder: string;
  readonly forecast: Forecast | null;
  /** The end of the log that explains a failure. */
  readonly log: readonly string[];
  readonly steps: readonly NextStep[];
  /** Where the working tree differs from the run's stored sources. */
  readonly movedOn?: readonly string[];
  readonly displaced?: readonly DisplacedOutput[];
}

/** The state to show. JSON reports every closed run as `cancelled`, but the screen says how it was closed. */
function standingText([state, closed]: Standing): string {
  return closed === null || closed === 'cancelled' ? state : closed;
}

function displayState({ state, closed }: RunStatus): string {
  return standingText([state, (closed?.as ?? null) as Standing[1]]);
}

function sealedCount({ stages }: RunStatus): number {
  return stages.filter(({ state }) => state === 'sealed').length;
}

/** Why the run stopped, without the commands that the next steps already list. */
function stopReason({ closed, failure, state }: RunStatus): string | undefined {
  if (closed) return undefined;
  if (state === 'interrupted') return 'it was cut off, and no daemon has resumed it';
  if (!failure || failure.kind === 'stopped') return undefined;
  return briefMessage(failure);
}

function budgetText({ budget }: RunStatus): string {
  const { limit_seconds: limit, spent_seconds: spent, carried_seconds } = budget;
  const carried = carried_seconds > 0 ? ` (${formatSeconds(carried_seconds)} carried over)` : '';
  if (limit === null) return `${formatSeconds(spent)} spent${carried}, with no limit`;
  const left = formatSeconds(Math.max(0, limit - spent));
  return `${bar(spent / limit)} ${formatSeconds(spent)} of ${formatSeconds(limit)} spent${carried}, ${left} left`;
}

function attemptsText({ attempts, state }: RunStatus): string {
  const outcomes = attempts.slice(-4).map(({ outcome }) => outcome ?? state);
  return `${attempts.length}: ${attempts.length > outcomes.length ? '…, ' : ''}${outcomes.join(', ')}`;
}

function factLines({ run, folder, forecast }: RunDetails, columns: number): Line[] {
  const { deadline, gpu_seconds: gpuSeconds } = run.budget;
  const fact = (label: string, text: string, tone?: Tone): Line[] =>
    wrap(text, columns - LABEL_CELLS).map((line, index) => [
      `  ${index === 0 ? label : ''}`.padEnd(LABEL_CELLS),
      { text: line, tone },
    ]);
  const outlook = forecast && forecastText(run, forecast);
  const sealed = `, ${sealedCount(run)} of ${counted(run.stages.length, 'stage')} sealed`;
  const name = truncateMiddle(run.name, Math.floor(columns / 4));
  return [
    [{ text: name, tone: 'strong' }, ` (${run.id}): `, stateSpan(displayState(run)), sealed],
    ...fact('folder', truncateMiddle(folder, columns - LABEL_CELLS)),
    ...fact('budget', budgetText(run)),
    ...(deadline === null ? [] : fact('deadline', new Date(deadline).toISOString().replace('.000', ''))),
    ...(outlook ? fact('forecast', outlook.text, outlook.tone) : []),
    ...(gpuSeconds > 0 ? fact('GPU time', formatSeconds(gpuSeconds)) : []),
    ...usageTexts(run.stages, MAX_USAGE_ROWS).flatMap((text, index) =>
      fact(index === 0 ? 'usage' : '', text),
    ),
    ...(run.attempts.length > 1 ? fact('attempts', attemptsText(run)) : []),
  ];
}

function doubtText({ stages }: RunStatus): string | undefined {
  const { name, doubt, state } = stages.find((stage) => stage.doubt) ?? {};
  if (!doubt) return undefined;
  const what = doubt.finished
    ? 'its finished work'
    : `what it ${state === 'running' ? 'writes' : 'wrote'} after that`;
  return `${doubtCause(doubt.paths, doubt.reason, `stage ${String(name)}`)}, so ${what} is in doubt${doubt.remedy === undefined ? '' : `; ${doubt.remedy}`}`;
}

function movedOnText(paths: readonly string[]): string | false {
  return (
    paths.length > 0 && `the working tree has moved on at ${namesText(paths)}; the run has stored copies`
  );
}

export interface Note {
  readonly text: string;
  readonly tone?: 'warning' | 'bad';
}

/** What a person should know of a run, beyond its stages and budget. */
export function runNotes(run: RunStatus, movedOn: readonly string[] = []): Note[] {
  const note = (text: string | false | null | undefined, tone?: Note['tone']): Note[] =>
    text ? [{ text, tone }] : [];
  const [altered, ...others] = run.altered;
  const [edited] = run.edited ?? [];
  const behind = run.stages.find(({ went_back_from }) => went_back_from !== undefined);
  const change = run.environment?.changes.at(-1);
  const services = run.services.map(
    ({ name, port, ready }) => `service ${name} is ${ready ? 'ready' : 'starting'} on port ${String(port)}`,
  );
  return [
    ...note(services.join('; ')),
    ...note(run.waiting && `stage ${run.waiting.stage} is waiting for ${counted(run.waiting.gpus, 'GPU')}`),
    ...note(
      run.unattended && 'no daemon follows it: what runs keeps its deadline, but nothing more starts',
      'warning',
    ),
    ...note(
      altered &&
        `the sealed output ${altered} has been altered${others.length > 0 ? `, and ${others.length} more` : ''}`,
      'bad',
    ),
    ...note(doubtText(run), 'bad'),
    ...note(movedOnText(movedOn.filter((path) => path !== edited))),
    ...note(
      edited && `the input ${edited} has been edited; put it back, or the run will stop where it is needed`,
      'warning',
    ),
    ...note(
      behind &&
        `stage ${behind.name} went back from step ${String(behind.went_back_from)}; its later checkpoints stay`,
      'warning',
    ),
    ...note(change && changeText(change), run.environment?.pending ? 'warning' : undefined),
    ...note(run.hook_failure && `the hook ${run.hook_failure}`, 'warning'),
    ...note(run.closed && `closed: ${run.closed.reason}`),
    ...note(
      !(doubtText(run) && (run.failure?.kind === 'altered' || run.failure?.kind === 'unestablished')) &&
        stopReason(run),
      run.state === 'interrupted' ? 'warning' : 'bad',
    ),
  ];
}

function noteLines({ run, movedOn }: RunDetails, columns: number): Line[] {
  return runNotes(run, movedOn).flatMap(({ text, tone }) => {
    const lines = wrap(text, columns);
    // The overflow is joined to the last row, which is then truncated.
    const last = lines.splice(MAX_MESSAGE_ROWS - 1).join(' ');
    return [...lines, ...(last ? [last] : [])].map((line) => [{ text: line, tone }]);
  });
}

/** Paths are never wrapped or cut, since users copy them. */
function displacedLines({ displaced = [] }: RunDetails, rows: number): Line[] {
  const shown = rows === Infinity ? displaced : displaced.slice(0, MAX_DISPLACED_ROWS);
  const more = displaced.length - shown.length;
  return [
    ...shown.map((output) => [`its output ${output.path} ${whereaboutsText(output)}`]),
    ...(more > 0 ? [[`and ${more} more, which --all lists`]] : []),
  ];
}

export function paragraphs(...parts: readonly (readonly Line[])[]): Line[] {
  return parts.filter((part) => part.length > 0).flatMap((part, index) => (index > 0 ? [[], ...part] : part));
}

/** When space is short, the list of stages shrinks first, then the log. The next steps are always shown. */
export function runView(details: RunDetails, { columns, rows }: Screen): Line[] {
  const { run, log, steps } = details;
  const [facts, notes] = [factLines(details, columns), noteLines(details, columns)];
  const next = paragraphs(displacedLines(details, rows), steps.length > 0 ? stepLines(steps, columns) : []);
  const free = rows - paragraphs(facts, notes, next).length - 1 - (heightOf(next, columns) - next.length);
  const logRows = Math.max(1, free - Math.min(MIN_STAGE_ROWS, run.stages.length));
  const tail = log.slice(-logRows).map((line) => [`  | ${line}`]);
  const stages = stageLines(run, free - tail.length, columns);
  const above = paragraphs(facts, stages, [...notes, ...tail]).map((line) => truncateLine(line, columns));
  return paragraphs(above, next);
}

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

function summaryLines(run: RunStatus, lookups: RunLookups, columns: number): Line[] {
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

/** Shows many runs. If not all fit, those that are running or need attention take priority. `omitted` counts further runs. */
export function runsView(
  runs: readonly RunStatus[],
  lookups: RunLookups,
  { columns, rows }: Screen,
  omitted: readonly { standing: Standing; count: number }[] = [],
): Line[] {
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
    const lines = summaryLines(run, lookups, columns);
    if (notes.length + lines.length > Math.max(free / 3, free - runs.length - 1)) break;
    notes.push(...lines);
  }
  const ranks = new Map(byUrgency.map((run, rank) => [run, rank]));
  const tableRows = free - (notes.length > 0 ? notes.length + 1 : 0);
  const further = omitted.map(({ standing, count }) => [standingText(standing), count] as const);
  const { shown, rest } = fitRows(runs, tableRows, (run) => ranks.get(run) ?? 0, displayState, further);
  const above = paragraphs([...tableLines(shown, lookups, columns), ...rest], notes);
  return paragraphs(
    above.map((line) => truncateLine(line, columns)),
    next,
  );
}
