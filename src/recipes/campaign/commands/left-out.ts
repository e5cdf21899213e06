import { printable } from '../../../views/format.js';

const MOST_NAMED = 3;

/** Says which files of a folder were not read as text. */
export function sayLeftOut(files: readonly string[]): void {
  const more = files.length > MOST_NAMED ? ` and ${files.length - MOST_NAMED} more` : '';
  const names = files.slice(0, MOST_NAMED).join(', ');
  console.error(printable(`only .txt, .md, .jsonl and .ndjson files are read, so not ${names}${more}`));
}
