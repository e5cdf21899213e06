/** Tells a corpus file's format from its first bytes and its name, and refuses what is no text. */
import { TritiumError } from '../../../../errors.js';
import { isGzip, type OpenedFile } from './bytes.js';
import { isRecord, TEXT_FIELD } from './records.js';
import { findHeader } from './table-header.js';
import { startingText } from './text.js';

export type CorpusFormat = 'plain' | 'json-lines' | 'table' | 'parquet';

/** Many data sets name their JSONL files .json. */
const JSON_NAME = /\.(jsonl|ndjson|json)(\.gz)?$/i;
export const TABLE_NAME = /\.(csv|tsv)(\.gz)?$/i;
export const PLAIN_NAME = /\.(txt|md)(\.gz)?$/i;
const PARQUET_NAME = /\.parquet$/i;
/** The magic number, and the first byte of a page header or of the footer. */
const PARQUET_START = /^PAR1\x15/; // eslint-disable-line no-control-regex
const JSON_OBJECT_START = /^\s*\{\s*"[^"]*"\s*:/;
const JSON_ARRAY_START = /^\s*\[\s*\{\s*"/;
const SNIFFED_LINES = 3;

const UNPACK = 'unpack it first; only gzip is read as it is';

/* eslint-disable no-control-regex */
/** Files that people give by mistake: the pattern of their first bytes in Latin-1, what they are, and the remedy. */
const NOT_TEXT: readonly (readonly [RegExp, string, string])[] = [
  [
    /^version https:\/\/git-lfs\.github\.com\/spec\/v1\r?\n/,
    'a Git LFS pointer, not the data',
    'run `git lfs pull` in its repository',
  ],
  [/^%PDF-\d/, 'a PDF', 'extract its text first, for example with pdftotext'],
  [/^PK\x03\x04/, 'a zip archive or an Office document', 'unpack it, or save it as text or CSV'],
  [/^\xd0\xcf\x11\xe0/, 'an Office document', 'save it as text or CSV'],
  [/^.{257}ustar[\0 ][0 ][0\0]/s, 'a tar archive', 'unpack it, and name the folder'],
  [/^\x28\xb5\x2f\xfd/, 'compressed with Zstandard', UNPACK],
  [/^BZh\d1AY&SY/, 'compressed with bzip2', UNPACK],
  [/^\xfd7zXZ/, 'compressed with xz', UNPACK],
  [/^(ARROW1\0|\xff\xff\xff\xff)/, 'an Arrow file', 'save it as Parquet, as with `Dataset.to_parquet`'],
];
/* eslint-enable no-control-regex */

/** Whether a file starts as gzip, Parquet or a file that is refused by name does. No list of token ids does. */
export function hasKnownSignature(start: Buffer): boolean {
  const magic = start.toString('latin1');
  return isGzip(start) || PARQUET_START.test(magic) || NOT_TEXT.some(([pattern]) => pattern.test(magic));
}

function isObjectLine(line: string): boolean {
  try {
    return isRecord(JSON.parse(line));
  } catch {
    return false;
  }
}

/** Whether the first lines are JSON objects. The last line seen may have been cut short. */
function looksLikeJsonLines(text: string): boolean {
  const lines = text.trimStart().split('\n');
  const last = lines.pop() ?? '';
  if (lines.length === 0) return JSON_OBJECT_START.test(last);
  const filled = lines.map((line) => line.trim()).filter((line) => line !== '');
  return filled.slice(0, SNIFFED_LINES).every(isObjectLine);
}

/** A file that is named as plain text counts as records only on firmer evidence than one whose name says nothing. */
export function detectFormat(path: string, file: OpenedFile, field: string | undefined): CorpusFormat {
  const magic = file.start.toString('latin1', 0, 512);
  for (const [pattern, what, remedy] of NOT_TEXT)
    if (pattern.test(magic)) throw new TritiumError('input', `${path} is ${what}; ${remedy}`);
  if (PARQUET_START.test(magic) || PARQUET_NAME.test(path)) return 'parquet';
  const text = startingText(file);
  if (JSON_ARRAY_START.test(text)) {
    throw new TritiumError(
      'input',
      `${path} is a JSON array; write one object a line, as with \`jq -c '.[]'\`, or save it as Parquet`,
    );
  }
  const isNamedPlain = PLAIN_NAME.test(path);
  if (JSON_NAME.test(path) || (isNamedPlain ? looksLikeJsonLines(text) : JSON_OBJECT_START.test(text)))
    return 'json-lines';
  if (TABLE_NAME.test(path)) return 'table';
  const [firstLine = ''] = text.trimStart().split('\n', 1);
  const { hasField, delimiter } = findHeader(firstLine, field ?? TEXT_FIELD);
  const isTable = hasField && (field !== undefined || (!isNamedPlain && delimiter !== undefined));
  return isTable ? 'table' : 'plain';
}
