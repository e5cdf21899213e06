/** The table of `tritium runs`. Where it does not fit, it keeps the columns that say most, and names the others. */
import {
  column,
  differingParams,
  isSameKey,
  type Key,
  type RunList,
} from '../../projections/comparing/keys.js';
import { shownState, type RunRow } from '../../projections/comparing/rows.js';
import { counted, formatSeconds } from '../format.js';
import {
  alignColumns,
  truncateLine,
  truncateMiddle,
  widthOf,
  type Line,
  type Screen,
  type Span,
} from '../screen.js';
import { stateSpan } from '../stages.js';
import { cellText, gpuHoursText, metricsToShow } from './cells.js';

/** More columns than this are of use only in `--csv`. */
const MAX_PARAMS = 40;
const SHORT_ID = 8;
const COLUMN_GAP = 2;
/** The heading, the lines under the table, the typed command and the next prompt. */
const OTHER_ROWS = 7;
const [NAME_SHARE, VALUE_SHARE] = [1 / 3, 1 / 4];

interface Column {
  readonly key: Key;
  readonly title: string;
  readonly cells: readonly Span[];
  readonly width: number;
}

/** A single run differs from nothing, so it shows what it was given, unless that is a recipe's many settings. */
export function paramsToShow(rows: readonly RunRow[]): string[] {
  const [only, other] = rows;
  return (only?.recipe === null && !other ? [...only.given] : differingParams(rows)).slice(0, MAX_PARAMS);
}

export function distinct(keys: readonly Key[]): Key[] {
  return keys.filter((key, index) => keys.findIndex((other) => isSameKey(key, other)) === index);
}

/** Returns the keys in the order of the table, and the same keys with the most needed first. */
function defaultKeys(rows: readonly RunRow[], asked: readonly Key[], needsId: boolean): [Key[], Key[]] {
  const params = paramsToShow(rows).map((name): Key => ({ kind: 'param', name }));
  const metrics = metricsToShow(rows).map((name): Key => ({ kind: 'metric', name }));
  const [id, state, date, time] = [column('id'), column('state'), column('date'), column('time')];
  const names = [column('name'), ...(rows.some(({ member }) => member !== null) ? [column('member')] : [])];
  const gpu = rows.some(({ gpuSeconds }) => gpuSeconds > 0) ? [column('gpu_hours')] : [];
  const byNeed = distinct([
    ...names,
    ...asked,
    ...(needsId ? [id] : []),
    state,
    ...params.slice(0, 1),
    ...metrics.slice(0, 1),
    ...params.slice(1, 2),
    date,
    time,
    ...gpu,
    ...metrics.slice(1, 2),
    ...params,
    ...metrics,
    id,
  ]);
  const ofKind = (kind: Key['kind']): Key[] => byNeed.filter((key) => key.kind === kind);
  const inOrder = [
    id,
    ...names,
    state,
    date,
    ...ofKind('param'),
    ...ofKind('metric'),
    time,
    ...gpu,
    ...asked,
  ];
  return [distinct(inOrder), byNeed];
}

function cellOf(row: RunRow, key: Key, columns: number): Span {
  const text = cellText(row, key);
  if (key.kind !== 'column') return truncateMiddle(text, Math.floor(columns * VALUE_SHARE));
  if (key.name === 'id') return columns === Infinity ? text : text.slice(0, SHORT_ID);
  if (key.name === 'state')
    return row.member !== null && row.chosen !== null
      ? { text: 'chosen', tone: 'good' }
      : stateSpan(shownState(row));
  return truncateMiddle(text, Math.floor(columns * NAME_SHARE));
}

function columnOf({ index }: RunList, rows: readonly RunRow[], key: Key, columns: number): Column {
  const title = key.kind === 'column' ? key.name.replace('_hours', '-h').toUpperCase() : index.titleOf(key);
  const heading = { text: truncateMiddle(title, Math.floor(columns * NAME_SHARE)), tone: 'strong' } as const;
  const cells = [heading, ...rows.map((row) => cellOf(row, key, columns))];
  const width = cells.reduce((widest, cell) => Math.max(widest, widthOf([cell])), 0);
  return { key, title: index.titleOf(key), cells, width };
}

/** Whether a name, as the table shows it, would not lead a command to its run. */
function needsIds(rows: readonly RunRow[], columns: number): boolean {
  const ids = new Map(rows.map(({ name, id }) => [name, id]));
  return rows.some(
    ({ id, name, closed }) =>
      closed !== null || ids.get(name) !== id || widthOf([name]) > columns * NAME_SHARE,
  );
}

function totalsText({ totals, matching, rows }: RunList, shown: number): string {
  const gpu = totals.gpu_hours > 0 ? `, ${gpuHoursText(totals.gpu_hours)} GPU-hours` : '';
  const members = rows.some(({ member }) => member !== null) ? ` in ${counted(matching, 'row')}` : '';
  const cut = shown < rows.length ? `; --all shows ${rows.length - shown} more` : '';
  const part = shown < matching ? ` The first ${shown} ${shown === 1 ? 'is' : 'are'} listed${cut}.` : '';
  return `${counted(totals.runs, 'run')}${members}: ${formatSeconds(totals.seconds)}${gpu}.${part}`;
}

export function runsTable(list: RunList, { columns, rows: height }: Screen): Line[] {
  const rows = list.rows.slice(0, Math.max(1, height - OTHER_ROWS));
  const [inOrder, byNeed] = list.columns
    ? [distinct(list.columns), distinct(list.columns)]
    : defaultKeys(rows, list.asked, needsIds(rows, columns));
  const [kept, dropped]: [Column[], Column[]] = [[], []];
  let room = columns + COLUMN_GAP;
  for (const each of byNeed.map((key) => columnOf(list, rows, key, columns))) {
    const fits = kept.length === 0 || each.width + COLUMN_GAP <= room;
    if (fits) room -= each.width + COLUMN_GAP;
    (fits ? kept : dropped).push(each);
  }
  const shown = inOrder.flatMap((key) => kept.filter((each) => isSameKey(each.key, key)));
  const cells = Array.from({ length: rows.length + 1 }, (_, at) => shown.map((each) => each.cells[at] ?? ''));
  const missed = dropped.map(({ title }) => title).filter((title) => list.columns ?? title !== 'id');
  const sweeps = rows.filter(({ members, recipe }) => members > 1 && recipe === null).length;
  const notes = [
    totalsText(list, rows.length),
    ...(missed.length > 0 ? [`--all also shows ${missed.join(', ')}`] : []),
    ...(sweeps > 0 ? [`--members lists the members of ${counted(sweeps, 'sweep')}`] : []),
  ];
  return [...alignColumns(cells), [], ...notes.map((note) => truncateLine([note], columns))];
}
