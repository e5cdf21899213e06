/** Streams the documents of a plain text, a JSONL file, or a folder of those. */
import { closeSync, openSync, readSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { errorCode, errorMessage, TritiumError } from '../../../errors.js';
import { entryExists } from '../../../platform/files/paths.js';
import { encodingOf } from '../../../platform/files/text.js';
import { visibleEntries } from '../../../platform/files/walk.js';
import { isFolder } from '../../../platform/run-folder.js';

export const DEFAULT_TEXT_FIELD = 'text';
export const JSON_LINES = /\.(jsonl|ndjson)$/i;
/** Many data sets name their JSONL files .json, as lists of token ids are also named. */
const JSON_FILE = /\.json$/i;
const TEXT_FILE = /\.(txt|md|jsonl|ndjson)$/i;

export interface TextOptions {
  /** The key that holds the text of each JSONL line. When it is set, a .json file is read as JSONL too. */
  readonly field?: string;
  /** Called with the files of a folder that are not read, except hidden ones. */
  readonly onSkipped?: (files: readonly string[]) => void;
}

interface Document {
  /** The file and, for JSONL, the line. */
  readonly location: string;
  readonly pieces: Iterable<string>;
}

/** Whether the path is a folder or has a text file's extension. */
export function isTextPath(path: string): boolean {
  return TEXT_FILE.test(path) || isFolder(path);
}

/** Returns the files to read, in order. */
function textFiles(path: string, { onSkipped }: TextOptions): string[] {
  if (!isFolder(path)) return [path];
  const files = visibleEntries(path).map((entry) => join(path, entry.path));
  const texts = files.filter((file) => TEXT_FILE.test(file));
  if (texts.length === 0) {
    throw new TritiumError(
      'input',
      `${path} holds no .txt, .md, .jsonl or .ndjson file; unpack or rename the texts, or name one file`,
    );
  }
  if (texts.length < files.length) onSkipped?.(files.filter((file) => !TEXT_FILE.test(file)));
  return texts;
}

function textOfLine(line: string, field: string, location: string): string {
  const refusal = (problem: string) => new TritiumError('input', `${location}: ${problem}`);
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
      `${JSON.stringify(field)} holds half of a surrogate pair, which is no character; fix the line`,
    );
  return text;
}

export function* readDocuments(path: string, options: TextOptions = {}): Generator<Document> {
  for (const file of textFiles(path, options)) {
    const isLines = JSON_LINES.test(file) || (options.field !== undefined && JSON_FILE.test(file));
    if (!isLines) {
      yield { location: file, pieces: readPieces(file) };
      continue;
    }
    let number = 0;
    for (const line of readLines(file)) {
      const location = `${file}:${++number}`;
      // Trimming also drops the byte-order marks of files that were joined with `cat`.
      const trimmed = line.trim();
      if (trimmed !== '')
        yield { location, pieces: [textOfLine(trimmed, options.field ?? DEFAULT_TEXT_FIELD, location)] };
    }
  }
}

const READ_BYTES = 1 << 16;
const MAX_LINE_LENGTH = 128 << 20;

/** Yields a file's bytes in chunks. The last chunk is empty. */
function* byteChunks(path: string): Generator<Buffer> {
  if (!entryExists(path)) throw new TritiumError('input', `${path}: there is no such text; check the path`);
  if (statSync(path).isDirectory())
    throw new TritiumError('input', `${path} is a folder; name the text file itself`);
  const fd = openSync(path, 'r');
  try {
    for (let count = READ_BYTES; count > 0;) {
      const bytes = Buffer.allocUnsafe(READ_BYTES);
      count = readSync(fd, bytes);
      yield bytes.subarray(0, count);
    }
  } finally {
    closeSync(fd);
  }
}

function linesBefore(mark: string, text: string): number {
  return (text.split(mark, 1)[0] ?? '').split('\n').length - 1;
}

/** Yields a text file's contents in pieces, with every kind of line ending turned into `\n`. */
export function* readPieces(path: string): Generator<string> {
  let decoders;
  let line = 1;
  let afterReturn = false;
  for (const bytes of byteChunks(path)) {
    // The lenient decoder locates the error when the strict one fails.
    decoders ??= {
      strict: new TextDecoder(encodingOf(bytes), { fatal: true }),
      lenient: new TextDecoder(encodingOf(bytes)),
    };
    const options = { stream: bytes.length > 0 };
    const decoded = decoders.lenient.decode(bytes, options);
    const text = (afterReturn ? decoded.replace(/^\n/, '') : decoded).replace(/\r\n?/g, '\n');
    const refusal = (mark: string, problem: string) =>
      new TritiumError(
        'input',
        `${path}:${line + linesBefore(mark, text)}: ${problem}; save the file as UTF-8`,
      );
    try {
      decoders.strict.decode(bytes, options);
    } catch (error) {
      if (errorCode(error) !== 'ERR_ENCODING_INVALID_ENCODED_DATA') throw error;
      throw refusal('\ufffd', 'this is not UTF-8 text');
    }
    if (text.includes('\0')) throw refusal('\0', 'this holds NUL bytes, so it is not plain text');
    line += linesBefore('\0', text);
    afterReturn = decoded.endsWith('\r');
    if (text !== '') yield text;
  }
}

function* readLines(path: string): Generator<string> {
  let open = '';
  let line = 1;
  for (const piece of readPieces(path)) {
    const [first = '', ...rest] = piece.split('\n');
    open += first;
    if (open.length > MAX_LINE_LENGTH) {
      throw new TritiumError(
        'input',
        `${path}:${line}: this line is over the limit of ${MAX_LINE_LENGTH} characters; write one object a line, and split a longer document`,
      );
    }
    line += rest.length;
    for (const next of rest) {
      yield open;
      open = next;
    }
  }
  yield open;
}
