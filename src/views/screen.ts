/** Lines for a terminal. Text is made harmless and cut to size first, so that the only escapes in it are ours. */
import { oneLine, printable } from './format.js';

// Importing it would load all that it exports lazily, at each start of `status`.
const { styleText, stripVTControlCharacters } = process.getBuiltinModule('node:util');

const STYLES = { strong: 'bold', good: 'green', warning: 'yellow', bad: 'red', active: 'cyan' } as const;
/** Most text is, and needs no closer look. */
const ASCII = /^[ -~]*$/;

export type Tone = keyof typeof STYLES;

export type Span = string | { readonly text: string; readonly tone: Tone | undefined };
export type Line = readonly Span[];

/** What a view may fill. */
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

/** A pipe has no edges. A terminal that does not know its size says 0. */
export function screenOf(terminal: Terminal): Screen {
  const size = (told = 0, usual: number): number => (terminal.isTTY ? told || usual : Infinity);
  return {
    columns: size(terminal.columns, 80),
    rows: size(terminal.rows, 24),
    colour: wantsColour(terminal),
  };
}

export function paint(text: string, tone: Tone | undefined, colour: boolean): string {
  return colour && tone ? styleText(STYLES[tone], text, { validateStream: false }) : text;
}

export function withoutEscapes(text: string): string {
  return stripVTControlCharacters(text);
}

/** It errs on the wide side. An exact table would cost `status` more time to load than a cut line is worth. */
function cellsOf(character: string): number {
  return /[^\0-\u10ff\u2000-\u22ff\u2500-\u259f]/u.test(character) ? 2 : 1;
}

function textOf(span: Span): string {
  const text = typeof span === 'string' ? span : span.text;
  return ASCII.test(text) ? text : printable(oneLine(text)).replaceAll('\t', '  ');
}

export function widthOf(line: Line): number {
  let width = 0;
  for (const text of line.map(textOf)) {
    if (ASCII.test(text)) width += text.length;
    else for (const character of text) width += cellsOf(character);
  }
  return width;
}

/** The start of a text, in at most that many cells. */
export function startOf(text: string, cells: number): string {
  let [kept, width] = ['', 0];
  for (const character of text) {
    if ((width += cellsOf(character)) > cells) break;
    kept += character;
  }
  return kept;
}

/** Too long a name or path loses its middle, since those of one run differ at their ends. */
export function shortened(text: string, cells: number): string {
  if (widthOf([text]) <= cells) return text;
  const reversed = (each: string): string => Array.from(each).reverse().join('');
  const start = startOf(text, Math.floor(cells / 3));
  return `${start}…${reversed(startOf(reversed(text), cells - widthOf([start]) - 1))}`;
}

/** Breaks a sentence at its spaces. */
export function wrapped(text: string, columns: number): string[] {
  const lines: string[] = [];
  for (const word of textOf(text).split(' ')) {
    const longer = lines.length > 0 && `${lines.at(-1) ?? ''} ${word}`;
    if (longer !== false && widthOf([longer]) <= columns) lines[lines.length - 1] = longer;
    else lines.push(word);
  }
  return lines;
}

/** Ends a line in "…" where it would pass the edge. */
export function cut(line: Line, columns: number): Line {
  if (widthOf(line) <= columns) return line;
  let room = columns - 1;
  const kept = line.map((span) => {
    const text = startOf(textOf(span), room);
    room = text === textOf(span) ? room - widthOf([text]) : 0;
    return typeof span === 'string' ? text : { ...span, text };
  });
  return [...kept, '…'];
}

/** Rows of cells, in columns. */
export function aligned(rows: readonly Line[], indent = ''): Line[] {
  const widths = rows.reduce<number[]>(
    (widest, row) => row.map((cell, column) => Math.max(widthOf([cell]), widest[column] ?? 0)),
    [],
  );
  const gap = (cell: Span, column: number): string =>
    widths[column] ? ' '.repeat(widths[column] - widthOf([cell]) + 2) : '';
  return rows.map((row) => {
    const cells = row.slice(0, row.findLastIndex((cell) => textOf(cell) !== '') + 1);
    return [indent, ...cells.flatMap((cell, column) => [cell, gap(cell, column)]).slice(0, -1)];
  });
}

/** The rows that lines take once the terminal has wrapped them. */
export function heightOf(lines: readonly Line[], columns: number): number {
  return lines.reduce((rows, line) => rows + Math.max(1, Math.ceil(widthOf(line) / columns)), 0);
}

export function rendered(line: Line, colour: boolean): string {
  return line
    .map((span) => paint(textOf(span), typeof span === 'string' ? undefined : span.tone, colour))
    .join('');
}
