/** The documents of a plain text, a JSONL file, or a folder of those. */
import { join } from 'node:path';
import { errorMessage, TritiumError } from '../../../errors.js';
import { visibleEntries } from '../../../platform/files/walk.js';
import { isFolder } from '../../../platform/run-folder.js';
import { readLines, readPieces } from '../data/text-file.js';

export const DEFAULT_TEXT_FIELD = 'text';
export const JSON_LINES = /\.(jsonl|ndjson)$/i;
/** Many data sets give their JSONL this ending, which a list of token ids has too. */
const JSON_FILE = /\.json$/i;
const TEXT_FILE = /\.(txt|md|jsonl|ndjson)$/i;

export interface TextOptions {
  /** The key of each JSONL line that holds its text. Given one, a .json file that is read as text is JSONL too. */
  readonly field?: string;
  /** Told of the files in a folder that are not read, hidden ones aside. */
  readonly onLeftOut?: (files: readonly string[]) => void;
}

export interface Document {
  /** The file, and in JSONL the line. */
  readonly place: string;
  readonly pieces: Iterable<string>;
}

/** Whether its name or kind says that this is text, and not a list of token ids. */
export function isTextPath(path: string): boolean {
  return TEXT_FILE.test(path) || isFolder(path);
}

/** The files that are read, in order. */
function textFiles(path: string, { onLeftOut }: TextOptions = {}): string[] {
  if (!isFolder(path)) return [path];
  const files = visibleEntries(path).map((entry) => join(path, entry.path));
  const texts = files.filter((file) => TEXT_FILE.test(file));
  if (texts.length === 0) {
    throw new TritiumError(
      'input',
      `${path} holds no .txt, .md, .jsonl or .ndjson file; unpack or rename the texts, or name one file`,
    );
  }
  if (texts.length < files.length) onLeftOut?.(files.filter((file) => !TEXT_FILE.test(file)));
  return texts;
}

function textOfLine(line: string, field: string, place: string): string {
  const refusal = (problem: string) => new TritiumError('input', `${place}: ${problem}`);
  const remedy = `write one object a line, as in {${JSON.stringify(field)}: "…"}`;
  let record: unknown;
  try {
    record = JSON.parse(line);
  } catch (error) {
    throw refusal(`this line is not JSON (${errorMessage(error).replace(/\p{Cc}/gu, ' ')}); ${remedy}`);
  }
  if (typeof record !== 'object' || record === null || Array.isArray(record))
    throw refusal(`this line is not an object; ${remedy}`);
  if (!Object.hasOwn(record, field)) {
    const keys = JSON.stringify(Object.keys(record).slice(0, 12));
    throw refusal(
      `there is no ${JSON.stringify(field)} among the keys ${keys}; add it, or name another with --text-field`,
    );
  }
  const text = (record as Record<string, unknown>)[field];
  if (typeof text !== 'string') throw refusal(`${JSON.stringify(field)} is not a string; ${remedy}`);
  if (/\p{Surrogate}/u.test(text))
    throw refusal(
      `${JSON.stringify(field)} holds half of a surrogate pair, which is no character; mend the line`,
    );
  return text;
}

export function* documentsOf(path: string, options: TextOptions = {}): Generator<Document> {
  for (const file of textFiles(path, options)) {
    const isLines = JSON_LINES.test(file) || (options.field !== undefined && JSON_FILE.test(file));
    if (!isLines) {
      yield { place: file, pieces: readPieces(file) };
      continue;
    }
    let number = 0;
    for (const line of readLines(file)) {
      const place = `${file}:${++number}`;
      // Trimming also drops the byte-order marks of files that were joined with `cat`.
      const trimmed = line.trim();
      if (trimmed !== '')
        yield { place, pieces: [textOfLine(trimmed, options.field ?? DEFAULT_TEXT_FIELD, place)] };
    }
  }
}
