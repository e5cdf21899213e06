/** Lays out terminal lines. Text is sanitised and measured before it is coloured, so the only escapes are ours. */
import type stringWidth from 'string-width';
import { oneLine, printable } from './format.js';

// An import of a built-in module would load all of its lazy exports, at each start of `status`.
const { styleText, stripVTControlCharacters } = process.getBuiltinModule('node:util');
const { createRequire } = process.getBuiltinModule('node:module');

const STYLES = { strong: 'bold', good: 'green', warning: 'yellow', bad: 'red', active: 'cyan' } as const;
/** Text with one cell per character: printable ASCII, and the ellipsis that we add. */
const PLAIN = /^[ -~…]*$/;

export type Tone = keyof typeof STYLES;
export type Span = string | { readonly text: string; readonly tone: Tone | undefined };
export type Line = readonly Span[];

/** The area that a view may fill. */
export interface Screen {
  readonly columns: number;
  readonly rows: number;
  readonly colour: boolean;
}

export interface Terminal {
  readonly isTTY?: boolean;
  readonly columns?: number;
  readonly rows?: number;
  write(text: string): unknown;
}

export function canRedraw({ isTTY }: Terminal): boolean {
  return isTTY === true && process.env.TERM !== 'dumb';
}

export function wantsColour(terminal: Terminal): boolean {
  return canRedraw(terminal) && !process.env.NO_COLOR;
}

/** A pipe is unlimited. A terminal that does not know its size reports 0, and gets 80x24. */
export function screenOf(terminal: Terminal): Screen {
  const size = (reported = 0, usual: number): number => (terminal.isTTY ? reported || usual : Infinity);
  return {
    columns: size(terminal.columns, 80),
    rows: size(terminal.rows, 24),
    colour: wantsColour(terminal),
  };
}

export function paint(text: string, tone: Tone | undefined, colour: boolean): string {
  return colour && tone ? styleText(STYLES[tone], text, { validateStream: false }) : text;
}

export const stripEscapes = stripVTControlCharacters;

function safeText(span: Span): string {
  const text = typeof span === 'string' ? span : span.text;
  return PLAIN.test(text) ? text : printable(oneLine(text)).replaceAll('\t', '  ');
}

let unicodeWidth: typeof stringWidth | undefined;

/** string-width would slow the start of `status`, so it is loaded only once some text needs it. */
function cellCount(text: string): number {
  if (PLAIN.test(text)) return text.length;
  unicodeWidth ??= (createRequire(import.meta.url)('string-width') as { default: typeof stringWidth })
    .default;
  return unicodeWidth(text);
}

/** The number of terminal cells that a line takes. */
export function widthOf(line: Line): number {
  return line.reduce((width, span) => width + cellCount(safeText(span)), 0);
}

/** Keeps as many whole characters from one end of a text as fit in that many cells. */
export function clip(span: Span, cells: number, keep: 'start' | 'end' = 'start'): string {
  const text = safeText(span);
  const characters = PLAIN.test(text)
    ? text.split('')
    : Array.from(new Intl.Segmenter().segment(text), ({ segment }) => segment);
  let kept = '';
  for (const character of keep === 'start' ? characters : characters.reverse()) {
    if ((cells -= cellCount(character)) < 0) break;
    kept = keep === 'start' ? kept + character : character + kept;
  }
  return kept;
}

/** Shortens a name or path in the middle, since those of one run differ at their ends. */
export function truncateMiddle(text: string, cells: number): string {
  if (widthOf([text]) <= cells) return text;
  const start = clip(text, Math.floor(cells / 3));
  return `${start}…${clip(text, cells - widthOf([start]) - 1, 'end')}`;
}

/** Ends a line in "…" where it would pass the edge. */
export function truncateLine(line: Line, columns: number): Line {
  if (widthOf(line) <= columns) return line;
  let room = columns - 1;
  const kept = line.map((span) => {
    const text = clip(span, room);
    room = text === safeText(span) ? room - widthOf([text]) : 0;
    return typeof span === 'string' ? text : { ...span, text };
  });
  return [...kept, '…'];
}

/** Breaks a sentence into lines at its spaces. */
export function wrap(text: string, columns: number): string[] {
  const lines: string[] = [];
  let room = 0;
  for (const word of safeText(text).split(' ')) {
    const width = cellCount(word);
    const fits = lines.length > 0 && width < room;
    lines.push(fits ? `${lines.pop() ?? ''} ${word}` : word);
    room = (fits ? room - 1 : columns) - width;
  }
  return lines;
}

/** Pads rows of cells into columns. A column that is empty in every row takes no room. */
export function alignColumns(rows: readonly Line[], indent = ''): Line[] {
  const widths = rows.reduce<number[]>(
    (widest, row) => row.map((cell, column) => Math.max(widthOf([cell]), widest[column] ?? 0)),
    [],
  );
  const gap = (cell: Span, column: number): string =>
    widths[column] ? ' '.repeat(widths[column] - widthOf([cell]) + 2) : '';
  return rows.map((row) => {
    const cells = row.slice(0, row.findLastIndex((cell) => safeText(cell) !== '') + 1);
    return [indent, ...cells.flatMap((cell, column) => [cell, gap(cell, column)]).slice(0, -1)];
  });
}

/** `alignColumns` as uncoloured text. */
export function table(rows: readonly Line[], indent = ''): string[] {
  return alignColumns(rows, indent).map((line) => renderLine(line, false));
}

/** The number of rows that lines take once the terminal has wrapped them. */
export function heightOf(lines: readonly Line[], columns: number): number {
  return lines.reduce((rows, line) => rows + Math.max(1, Math.ceil(widthOf(line) / columns)), 0);
}

export function renderLine(line: Line, colour: boolean): string {
  return line
    .map((span) => paint(safeText(span), typeof span === 'string' ? undefined : span.tone, colour))
    .join('');
}
