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

/** Returns the first line that names the column, or failing that the first line that is not blank. */
export function findHeader(start: string, field: string): TableHeader & { readonly hasField: boolean } {
  const lines = start.split('\n', MAX_TITLE_LINES + 1);
  const candidates = lines.flatMap((line, index) => (line.trim() === '' ? [] : readings(line, index)));
  const named = candidates.find(({ columns }) => columnsNamed(columns, field).length > 0);
  const blank = { linesAbove: 0, delimiter: undefined, columns: [], isSpaced: false };
  return { ...(named ?? candidates[0] ?? blank), hasField: named !== undefined };
}
