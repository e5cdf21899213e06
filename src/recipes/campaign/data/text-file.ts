/** A text file as a stream of strings. Line endings count as `\n`, whichever were saved. */
import { closeSync, openSync, readSync, statSync } from 'node:fs';
import { errorCode, TritiumError } from '../../../errors.js';
import { entryExists } from '../../../platform/files/paths.js';
import { encodingOf } from '../../../platform/files/text.js';

const READ_BYTES = 1 << 16;
const LONGEST_LINE = 128 << 20;

/** The last one is empty. */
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

export function* readPieces(path: string): Generator<string> {
  let decoders;
  let line = 1;
  let afterReturn = false;
  for (const bytes of byteChunks(path)) {
    // The lenient one shows where the strict one failed.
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

export function* readLines(path: string): Generator<string> {
  let open = '';
  let line = 1;
  for (const piece of readPieces(path)) {
    const [first = '', ...rest] = piece.split('\n');
    open += first;
    if (open.length > LONGEST_LINE) {
      throw new TritiumError(
        'input',
        `${path}:${line}: this line is over the limit of ${LONGEST_LINE} characters; write one object a line, and split a longer document`,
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
