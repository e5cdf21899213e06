/** How every command writes CSV, so that a spreadsheet opens it whole and runs none of it. */
import type { Options } from 'csv-stringify/sync';

export const CSV_OPTIONS: Options = {
  record_delimiter: '\r\n',
  escape_formulas: true,
  // In some countries a spreadsheet splits on semicolons.
  quoted_match: /[\n\t;]/,
};

/** Excel needs a byte order mark to read UTF-8, but it upsets line-based tools, so ASCII output has none. */
export function byteOrderMarkFor(texts: readonly string[]): string {
  return texts.some((text) => /\P{ASCII}/u.test(text)) ? '\ufeff' : '';
}
