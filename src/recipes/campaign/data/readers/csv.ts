/** Reads CSV and TSV, in which each row below the header is one document. */
import { pipeline, Readable } from 'node:stream';
import { isDeepStrictEqual } from 'node:util';
import { CsvError, parse } from 'csv-parse';
import { TritiumError } from '../../../../errors.js';
import { documentOf, missingField, type Document } from './records.js';
import { columnsNamed, type TableHeader } from './table-header.js';
import { MAX_LINE_LENGTH } from './text.js';

const QUOTING_REMEDY =
  'put quotes around a text that holds a delimiter, a quote or a line break, and double the quotes inside it';

interface Row {
  readonly cells: string[];
  readonly location: string;
}

async function* withoutFirstLines(pieces: AsyncIterable<string>, count: number): AsyncGenerator<string> {
  let left = count;
  for await (const piece of pieces) {
    const lines = left > 0 ? piece.split('\n') : [piece];
    const dropped = Math.min(left, lines.length - 1);
    left -= dropped;
    if (left === 0) yield lines.slice(dropped).join('\n');
  }
}

async function* readRows(
  path: string,
  pieces: AsyncIterable<string>,
  header: TableHeader,
): AsyncGenerator<Row> {
  const parser = parse({
    // No text holds a NUL, so in a table of one column nothing is a delimiter.
    delimiter: header.delimiter ?? '\0',
    record_delimiter: '\n',
    ltrim: header.isSpaced,
    // Many TSV files do not escape the quotes in their texts.
    relax_quotes: true,
    relax_column_count: true,
    max_record_size: MAX_LINE_LENGTH,
    raw: true,
  });
  const source = Readable.from(withoutFirstLines(pieces, header.linesAbove), { objectMode: false });
  const rows = pipeline(source, parser, () => undefined) as AsyncIterable<{ record: string[]; raw: string }>;
  const unclosedQuote = (line: number) =>
    new TritiumError('input', `${path}:${line}: a quote is opened and not closed; ${QUOTING_REMEDY}`);
  let line = header.linesAbove + 1;
  try {
    for await (const { record: cells, raw } of rows) {
      // An unclosed quote swallows the rows below it, so a cell of several lines must be quoted strictly.
      const broken = cells.filter((cell) => cell.includes('\n'));
      if (!broken.every((cell) => raw.includes(`"${cell.replaceAll('"', '""')}"`))) throw unclosedQuote(line);
      if (cells.some((cell) => cell.trim() !== '')) yield { cells, location: `${path}:${line}` };
      line += broken.join('').split('\n').length;
    }
  } catch (error) {
    if (!(error instanceof CsvError)) throw error;
    if (error.code === 'CSV_QUOTE_NOT_CLOSED') throw unclosedQuote(line);
    throw new TritiumError('input', `${path}: ${error.message.replace(/\p{Cc}/gu, ' ')}; ${QUOTING_REMEDY}`);
  }
}

function findColumn({ cells, location }: Row, field: string): number {
  const [column, second] = columnsNamed(cells, field);
  if (column === undefined) throw missingField(location, field, 'columns', cells);
  if (second === undefined) return column;
  throw new TritiumError('input', `${location}: two columns are named ${JSON.stringify(field)}; rename one`);
}

/** Spreadsheets pad rows with empty cells. */
const filledWidth = (cells: readonly string[]) => cells.findLastIndex((cell) => cell.trim() !== '') + 1;

export async function* readTable(
  path: string,
  pieces: AsyncIterable<string>,
  header: TableHeader,
  field: string,
): AsyncGenerator<Document> {
  let names: string[] | undefined;
  let column = 0;
  for await (const row of readRows(path, pieces, header)) {
    const { cells, location } = row;
    if (!names) {
      [names, column] = [cells, findColumn(row, field)];
    } else if (cells.length < filledWidth(names) || filledWidth(cells) > names.length) {
      throw new TritiumError(
        'input',
        `${location}: this row has ${cells.length} cell(s), but the header has ${names.length}; ${QUOTING_REMEDY}`,
      );
    } else if (!isDeepStrictEqual(cells, names)) {
      // That leaves out the later headers of files that were joined with `cat`.
      yield documentOf({ [field]: cells[column] }, field, location);
    }
  }
}
