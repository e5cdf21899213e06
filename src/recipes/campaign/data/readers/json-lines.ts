/** Reads JSONL, in which each line that is not blank is one object. */
import { errorMessage, TritiumError } from '../../../../errors.js';
import { chooseField, documentOf, filledField, isRecord, TEXT_FIELD, type Document } from './records.js';
import { MAX_LINE_LENGTH } from './text.js';

async function* readLines(path: string, pieces: AsyncIterable<string>): AsyncGenerator<string> {
  let open = '';
  let line = 1;
  for await (const piece of pieces) {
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

function parseLine(line: string, field: string, location: string): Record<string, unknown> {
  const refusal = (problem: string) =>
    new TritiumError(
      'input',
      `${location}: ${problem}; write one object a line, as in {${JSON.stringify(field)}: "…"}`,
    );
  let record: unknown;
  try {
    record = JSON.parse(line);
  } catch (error) {
    throw refusal(`this line is not JSON (${errorMessage(error).replace(/\p{Cc}/gu, ' ')})`);
  }
  if (isRecord(record)) return record;
  throw refusal('this line is not an object');
}

export async function* readJsonLines(
  path: string,
  pieces: AsyncIterable<string>,
  named: string | undefined,
): AsyncGenerator<Document> {
  let number = 0;
  for await (const line of readLines(path, pieces)) {
    const location = `${path}:${++number}`;
    // Trimming also drops the byte-order marks of files that were joined with `cat`.
    const trimmed = line.trim();
    if (trimmed === '') continue;
    const record = parseLine(trimmed, named ?? TEXT_FIELD, location);
    const field = filledField(record, chooseField(Object.keys(record), named, location, 'keys'), named);
    if (field !== undefined) yield documentOf(record, field, location);
  }
}
