/** Finds the header of a CSV or TSV file, and with it the delimiter. */

const DELIMITERS = [',', '\t', ';', '|'];
/** Spreadsheets put titles, empty rows or a `sep=;` line above the header. */
const MAX_TITLE_LINES = 10;

export interface TableHeader {
  readonly linesAbove: number;
  /** Undefined for a table of one column. */
  readonly delimiter: string | undefined;
  /** The names, split without regard to quotes. */
  readonly columns: readonly string[];
  /** Whether a space follows each delimiter, as in a table that was typed. */
  readonly isSpaced: boolean;
}

/** Returns the columns with this name or, if there are none, with this name in another case. */
export function columnsNamed(columns: readonly string[], field: string): number[] {
  const matching = (fold: (name: string) => string) =>
    columns.flatMap((name, index) => (fold(name.trim()) === fold(field) ? [index] : []));
  const exact = matching((name) => name);
  return exact.length > 0 ? exact : matching((name) => name.toLowerCase());
}

/** Returns the ways to read a line as a header, from the most columns to the fewest. */
function readings(line: string, linesAbove: number): TableHeader[] {
  return DELIMITERS.map((delimiter) => ({
    linesAbove,
    delimiter: line.includes(delimiter) ? delimiter : undefined,
    columns: line.split(delimiter).map((name) => name.trim().replace(/^"(.*)"$/, '$1')),
    isSpaced: line.includes(`${delimiter} `),
  })).sort((left, right) => right.columns.length - left.columns.length);
}

/** Whether a line has several cells, and one of them in this column. A title has not. */
function isRowAbove(line: string, column: number, delimiter: string | undefined): boolean {
  const cells = delimiter === undefined ? (readings(line, 0)[0]?.columns ?? []) : line.split(delimiter);
  const isFilled = (cell = '') => cell.trim() !== '';
  return isFilled(cells[column]) && cells.filter(isFilled).length > 1;
}

/** Returns the line that names the column and has only titles above it, or failing that the first line that is not blank. */
export function findHeader(start: string, field: string): TableHeader & { readonly hasField: boolean } {
  const lines = start.split('\n', MAX_TITLE_LINES + 1);
  const candidates = lines.flatMap((line, index) => (line.trim() === '' ? [] : readings(line, index)));
  const named = candidates.find(({ columns, linesAbove, delimiter }) => {
    const [column] = columnsNamed(columns, field);
    // Below another row, the word is a value, as "text" is in a column of media types.
    return (
      column !== undefined && !lines.slice(0, linesAbove).some((line) => isRowAbove(line, column, delimiter))
    );
  });
  const blank = { linesAbove: 0, delimiter: undefined, columns: [], isSpaced: false };
  return { ...(named ?? candidates[0] ?? blank), hasField: named !== undefined };
}
