/** Streams the documents of a corpus: plain text, JSONL, CSV, TSV or Parquet, or a folder of those. */
import { statSync } from 'node:fs';
import { basename, join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { visibleEntries } from '../../../platform/files/walk.js';
import { isFolder } from '../../../platform/run-folder.js';
import { openFile, type OpenedFile } from './readers/bytes.js';
import { detectFormat, PLAIN_NAME, TABLE_NAME, type CorpusFormat } from './readers/detect.js';
import { readJsonLines } from './readers/json-lines.js';
import { TEXT_FIELD, type Document } from './readers/records.js';
import { findHeader } from './readers/table-header.js';
import { decodePieces, startingText } from './readers/text.js';

export const JSON_LINES = /\.(jsonl|ndjson)$/i;
/** A .json file is left out, since in a data set's folder it is most often metadata. */
const RECORD_FILE = /\.((jsonl|ndjson|csv|tsv)(\.gz)?|json\.gz|parquet)$/i;
const LEGACY_TEXT_FILE = /\.(txt|md|jsonl|ndjson)$/i;
/** Beside a data set's records, these describe it. */
const ABOUT_THE_DATA = /^(readme|licen[cs]e)\.(txt|md)$/i;

export interface TextOptions {
  /** The key or column that holds each record's document. By default `text`, or else `messages`. */
  readonly field?: string;
  /** Called with the files of a folder that are not read, except hidden ones. */
  readonly onSkipped?: (files: readonly string[]) => void;
  /** Reads only plain text and JSONL, told apart by name, so that a campaign of 0.1.0 keeps its ids. */
  readonly isLegacy?: boolean;
}

/** Whether the path is a folder, or has the extension of a text or of a file of records. */
export function isTextPath(path: string): boolean {
  return PLAIN_NAME.test(path) || RECORD_FILE.test(path) || isFolder(path);
}

/** Whether a config of 0.1.0 could have named this path as a text. */
export function isLegacyTextPath(path: string): boolean {
  return LEGACY_TEXT_FILE.test(path) || isFolder(path);
}

function peek<Result>(path: string, look: (file: OpenedFile) => Result): Result {
  const file = openFile(path);
  try {
    return look(file);
  } finally {
    file.close();
  }
}

/** A table without the text's column is taken for an index of the other files, unless there are no others. */
function chooseFiles(files: readonly string[], field: string | undefined): string[] {
  const isIndex = (path: string) =>
    TABLE_NAME.test(path) &&
    peek(
      path,
      (file) =>
        detectFormat(path, file, field) === 'table' &&
        !findHeader(startingText(file), field ?? TEXT_FIELD).hasField,
    );
  const hasRecords = files.some((path) => RECORD_FILE.test(path));
  const texts = files.filter(
    (path) =>
      RECORD_FILE.test(path) ||
      (PLAIN_NAME.test(path) && !(hasRecords && ABOUT_THE_DATA.test(basename(path)))),
  );
  return texts.every((path) => TABLE_NAME.test(path)) ? texts : texts.filter((path) => !isIndex(path));
}

/** Returns the files to read, in order. */
function textFiles(path: string, { field, onSkipped, isLegacy }: TextOptions): string[] {
  if (!isFolder(path)) return [path];
  const files = visibleEntries(path).map((entry) => join(path, entry.path));
  const texts = isLegacy ? files.filter((file) => LEGACY_TEXT_FILE.test(file)) : chooseFiles(files, field);
  if (texts.length === 0) {
    if (files.some((file) => file.endsWith('.arrow'))) {
      throw new TritiumError(
        'input',
        `${path} holds Arrow files; save them as Parquet, as with \`load_from_disk(FOLDER).to_parquet(FILE)\``,
      );
    }
    throw new TritiumError(
      'input',
      `${path} holds no .txt, .md, .jsonl, .csv, .tsv or .parquet file; convert or rename the texts, or name one file`,
    );
  }
  const read = new Set(texts);
  if (texts.length < files.length) onSkipped?.(files.filter((file) => !read.has(file)));
  return texts;
}

/** Whether the path is a pipe or a device, which cannot be read twice. */
function isStream(path: string): boolean {
  const stats = statSync(path, { throwIfNoEntry: false });
  return stats !== undefined && !stats.isFile();
}

function idleField(setting: string, paths: readonly string[]): TritiumError {
  return new TritiumError(
    'input',
    `${setting} has no effect on ${paths.join(' or ')}; leave it out, or give JSONL, Parquet, or CSV whose header has that column`,
  );
}

/** Throws unless one of the `texts` has records for the field to apply to. `others` are the lists of token ids. */
export function requireRecords(
  setting: string,
  field: string,
  texts: readonly string[],
  others: readonly string[] = [],
): void {
  const hasRecords = (path: string) =>
    isStream(path) || peek(path, (file) => detectFormat(path, file, field)) !== 'plain';
  if (!texts.some((path) => textFiles(path, { field }).some(hasRecords)))
    throw idleField(`${setting} ${JSON.stringify(field)}`, [...texts, ...others]);
}

function legacyFormat(path: string): CorpusFormat {
  return JSON_LINES.test(path) || /\.json$/i.test(path) ? 'json-lines' : 'plain';
}

async function* readFile(path: string, { field, isLegacy }: TextOptions): AsyncGenerator<Document> {
  const file = openFile(path);
  try {
    const pieces = decodePieces(path, file);
    switch (isLegacy ? legacyFormat(path) : detectFormat(path, file, field)) {
      case 'plain':
        // `requireRecords` could not look into a pipe.
        if (field !== undefined && !isLegacy && isStream(path)) throw idleField('--text-field', [path]);
        yield { location: path, pieces };
        break;
      case 'json-lines':
        yield* readJsonLines(path, pieces, field);
        break;
      case 'table': {
        const { readTable } = await import('./readers/csv.js');
        const column = field ?? TEXT_FIELD;
        yield* readTable(path, pieces, findHeader(startingText(file), column), column);
        break;
      }
      case 'parquet':
        if (file.isGzip || isStream(path))
          throw new TritiumError(
            'input',
            `${path} is Parquet, which is read from its end; save it as a file, without gzip around it`,
          );
        yield* (await import('./readers/parquet.js')).readParquet(path, field);
    }
  } finally {
    file.close();
  }
}

/** A plain text's pieces must be read before the next document is asked for. */
export async function* readDocuments(path: string, options: TextOptions = {}): AsyncGenerator<Document> {
  for (const file of textFiles(path, options)) yield* readFile(file, options);
}
