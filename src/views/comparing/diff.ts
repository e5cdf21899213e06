/** The text of `tritium diff`. Its patches come last and its other lines are ignored by `patch`. */
import type { Change, NoPatchReason, RunDiff, SourceChange } from '../../projections/comparing/changes.js';
import type { Param } from '../../projections/comparing/params.js';
import { SECONDS_PER_HOUR, shownState, type RunRow } from '../../projections/comparing/rows.js';
import { formatMeasurement, formatSeconds } from '../format.js';
import { alignColumns, paint, renderLine, widthOf, type Line, type Tone } from '../screen.js';
import { stateSpan } from '../stages.js';
import { gpuHoursText, metricText, paramText } from './cells.js';

const MAX_LINES = 30;
/** Longer values get a line each, so that they can be read one above the other. */
const MAX_PAIR_CELLS = 56;
const DIGEST_CHARACTERS = 19;
const ABSENT = '(none)';

const NO_PATCH: Readonly<Record<NoPatchReason, string>> = {
  secret: 'secret, so not shown',
  holdout: 'a holdout, so not shown',
  damaged: 'its stored copy is missing or was altered',
  uncopied: 'no stored copy',
  large: 'too large to show',
  binary: 'binary',
  data: 'one of many data files; name it to see its lines',
};

export interface DiffLayout {
  readonly colour: boolean;
  readonly isTerminal: boolean;
  /** Do not shorten long lists. */
  readonly all?: boolean;
  /** Leave out the patches. */
  readonly stat?: boolean;
}

function shortDigest(digest: Param): string {
  return String(digest).slice(0, DIGEST_CHARACTERS);
}

function shortCommit(value: Param): string {
  return String(value).replace(/^([\da-f]{12})[\da-f]{28,}$/, '$1');
}

function deltaText({ from, to }: Change): string {
  if (typeof from !== 'number' || typeof to !== 'number') return '';
  return `(${to > from ? '+' : ''}${formatMeasurement(to - from)})`;
}

/** Returns the rows of one change, each with a name, the values and a remark. */
function changeRows(change: Change, text: (value: Param) => string, remark = ''): Line[] {
  const [from = '', to = ''] = [change.from, change.to].map((value) =>
    value === undefined ? ABSENT : text(value),
  );
  const isShort = widthOf([from, to]) <= MAX_PAIR_CELLS && !`${from}${to}`.includes('\n');
  if (isShort) return [[change.name, `${from} → ${to}`, remark]];
  const side = (value: string, sign: string, tone: Tone) =>
    value
      .trimEnd()
      .split('\n')
      .map((line) => ({ text: `${sign} ${line}`, tone }));
  const lines = [...side(from, '-', 'bad'), ...side(to, '+', 'good')];
  return lines.map((line, index) => [index === 0 ? change.name : '', line, '']);
}

function section(title: string, entries: readonly (readonly Line[])[], { all }: DiffLayout): Line[] {
  const shown = all || entries.length <= MAX_LINES + 1 ? entries : entries.slice(0, MAX_LINES);
  const more = entries.length - shown.length;
  if (entries.length === 0) return [];
  return [
    [],
    [{ text: title, tone: 'strong' }],
    ...alignColumns(shown.flat(), '  '),
    ...(more > 0 ? [[`  and ${more} more, which --all lists`]] : []),
  ];
}

/** How many of a patch's lines come before its first hunk. An empty file's has none. */
function headerLength(lines: readonly string[]): number {
  const first = lines.findIndex((line) => line.startsWith('@@'));
  return first < 0 ? lines.length : first;
}

function sourceRow({ path, change, from, to, patch, reason }: SourceChange): Line {
  const digests = [from, to]
    .flatMap((digest) => (digest === undefined ? [] : shortDigest(digest)))
    .join(' → ');
  if (reason) return [path, change, `${NO_PATCH[reason]}${digests && ` (${digests})`}`];
  const lines = (patch ?? '').split('\n');
  const signs = lines.slice(headerLength(lines)).map((line) => line[0]);
  const count = (sign: string): string => `${sign}${signs.filter((each) => each === sign).length}`;
  return [path, change, `${count('+')} ${count('-')}`];
}

function runLine(row: RunRow, sign: string): Line {
  const gpu = row.gpuSeconds > 0 ? `, ${gpuHoursText(row.gpuSeconds / SECONDS_PER_HOUR)} GPU-hours` : '';
  const chosen = row.chosen === null ? '' : `, chose ${row.chosen}`;
  const facts = `, ${formatSeconds(row.seconds)}${gpu}${chosen}`;
  return [
    `${sign} `,
    { text: row.name, tone: 'strong' },
    ` (${row.id}): `,
    stateSpan(shownState(row)),
    facts,
  ];
}

/** Shows control characters as text. In a pipe a CRLF and a form feed stay, so that the patch applies. */
function visible(patch: string, isTerminal: boolean): string {
  const controls = isTerminal ? /[^\P{Cc}\n\t]/gu : /[^\P{Cc}\n\t\f\r]|\r(?!\n)/gu;
  return patch.replace(controls, (control) =>
    control < ' ' ? `^${String.fromCharCode(control.charCodeAt(0) + 64)}` : '?',
  );
}

function patchLines(patch: string, { colour, isTerminal }: DiffLayout): string[] {
  const tones: Readonly<Record<string, Tone>> = { '+': 'good', '-': 'bad', '@': 'active' };
  const lines = visible(patch, isTerminal).split('\n').slice(0, -1);
  const header = headerLength(lines);
  return lines.map((line, index) => paint(line, index < header ? 'strong' : tones[line[0] ?? ''], colour));
}

export function diffText(diff: RunDiff, layout: DiffLayout): string {
  const rows = (changes: readonly Change[] | null, text: (value: Param) => string): Line[][] =>
    (changes ?? []).map((change) => changeRows(change, text));
  const sections = {
    Parameters: rows(diff.params, paramText),
    Plan: rows(diff.plan, String),
    Environment: diff.environment && rows(diff.environment, shortCommit),
    Packages: diff.packages && rows(diff.packages, String),
    Metrics: diff.metrics.map((change) => changeRows(change, metricText, deltaText(change))),
    Outputs: rows(diff.outputs, shortDigest),
    Sources: diff.sources.map((change) => [sourceRow(change)]),
  };
  const titles = (isWanted: (entries: Line[][] | null) => boolean): string =>
    Object.entries(sections)
      .flatMap(([title, entries]) => (isWanted(entries) ? title.toLowerCase() : []))
      .join(', ');
  const [same, unknown] = [titles((entries) => entries?.length === 0), titles((entries) => entries === null)];
  const lines: Line[] = [
    runLine(diff.runs[0], 'from'),
    runLine(diff.runs[1], 'to  '),
    ...(same ? [[`No difference in: ${same}`]] : []),
    ...(unknown ? [[`Not recorded for both: ${unknown}`]] : []),
    ...Object.entries(sections).flatMap(([title, entries]) => section(title, entries ?? [], layout)),
  ];
  const patches = layout.stat
    ? []
    : diff.sources.flatMap(({ patch }) => (patch ? patchLines(patch, layout) : []));
  const text = [
    ...lines.map((line) => renderLine(line, layout.colour)),
    ...(patches.length > 0 ? [''] : []),
    ...patches,
  ];
  return `${text.join('\n')}\n`;
}
