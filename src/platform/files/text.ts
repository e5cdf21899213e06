import { constants } from 'node:buffer';
import { closeSync, fstatSync, openSync, readSync, statSync } from 'node:fs';
import { errorCode, TritiumError } from '../../errors.js';

/** The size limit for files that people write by hand. */
const MAX_SETTINGS_BYTES = 32 << 20;
const READ_BYTES = 1 << 16;

export function encodingOf(bytes: Buffer): string {
  if (bytes[0] === 0xff && bytes[1] === 0xfe) return 'utf-16le';
  if (bytes[0] === 0xfe && bytes[1] === 0xff) return 'utf-16be';
  return 'utf-8';
}

/** Decodes UTF-8, or UTF-16 that has a byte-order mark, and drops the mark. */
export function decodeText(bytes: Buffer, path: string): string {
  if (encodingOf(bytes) === 'utf-8' && bytes.subarray(0, 2).includes(0))
    throw new TritiumError(
      'input',
      `${path}:1: this is binary, or UTF-16 with no byte-order mark; save the file as UTF-8`,
    );
  try {
    return new TextDecoder(encodingOf(bytes), { fatal: true }).decode(bytes);
  } catch (error) {
    if (errorCode(error) !== 'ERR_ENCODING_INVALID_ENCODED_DATA') throw error;
    const line = new TextDecoder(encodingOf(bytes))
      .decode(bytes)
      .split('\ufffd', 1)
      .join('')
      .split('\n').length;
    throw new TritiumError('input', `${path}:${line}: this is not UTF-8 text; save the file as UTF-8`);
  }
}

/** Reads a file, or returns undefined if it is too long. A pipe or a device has no size, so its bytes are counted. */
function readAtMost(path: string, maxBytes: number): Buffer | undefined {
  const fd = openSync(path, 'r');
  try {
    const { size } = fstatSync(fd);
    const chunks: Buffer[] = [];
    for (let total = 0; Math.max(size, total) <= maxBytes;) {
      const chunk = Buffer.allocUnsafe(Math.max(size - total, READ_BYTES));
      const count = readSync(fd, chunk);
      if (count === 0) return chunks.length === 1 ? chunks[0] : Buffer.concat(chunks);
      chunks.push(chunk.subarray(0, count));
      total += count;
    }
    return undefined;
  } finally {
    closeSync(fd);
  }
}

/** Reads a user's file whole. `what` names it in errors, such as "corpus". */
export function readUserText(path: string, what: string, maxBytes = constants.MAX_STRING_LENGTH): string {
  try {
    const bytes = readAtMost(path, maxBytes);
    if (bytes) return decodeText(bytes, path);
    const limit = `${Math.round(maxBytes / 2 ** 20)} MiB`;
    throw new TritiumError(
      'input',
      `${path} is over the limit of ${limit}; check that it is the ${what}, or shorten it`,
    );
  } catch (error) {
    const code = errorCode(error);
    if (code === 'ENOENT' || code === 'ENOTDIR') {
      throw new TritiumError('input', `${path}: there is no such ${what}; check the path`);
    }
    if (code === 'EISDIR')
      throw new TritiumError('input', `${path} is a folder; name the ${what} file itself`);
    throw error;
  }
}

/** Reads a plan, a config, a policy or a key. */
export function readSettings(path: string, what: string): string {
  return readUserText(path, what, MAX_SETTINGS_BYTES);
}

/** Reads a signed note, and normalises the line ends and indentation that mail or an editor may have changed. */
export function readNote(path: string, what: string): string {
  const lines = readSettings(path, what)
    .trim()
    .split(/\r\n?|\n/);
  return `${lines.map((line) => line.trim()).join('\n')}\n`;
}

const TAIL_BYTES = 4096;
/** A secret that the tail begins in must be seen whole to be masked. */
const MASK_CONTEXT_BYTES = 16 << 10;

/** The last lines of a log, which may be absent. A carriage return starts a line anew, as on a terminal. */
export function tailOf(path: string, lines: number, mask = (text: string) => text): string[] {
  const size = statSync(path, { throwIfNoEntry: false })?.size;
  // A FIFO has no size either, and opening it would block.
  if (!size) return [];
  const bytes = Buffer.alloc(Math.min(size, TAIL_BYTES + MASK_CONTEXT_BYTES));
  const fd = openSync(path, 'r');
  try {
    readSync(fd, bytes, 0, bytes.length, size - bytes.length);
  } finally {
    closeSync(fd);
  }
  const all = Buffer.from(mask(bytes.toString()))
    .subarray(-TAIL_BYTES)
    .toString()
    .split(/\r?\n/)
    .map((line) => line.slice(line.lastIndexOf('\r') + 1));
  return all.filter((line) => line.trim() !== '').slice(-lines);
}
