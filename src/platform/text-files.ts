import { closeSync, openSync, readFileSync, readSync, statSync } from 'node:fs';
import { errorCode, TritiumError } from '../events/errors.js';

export function encodingOf(bytes: Buffer): string {
  if (bytes[0] === 0xff && bytes[1] === 0xfe) return 'utf-16le';
  if (bytes[0] === 0xfe && bytes[1] === 0xff) return 'utf-16be';
  return 'utf-8';
}

/** Decodes UTF-8, or UTF-16 that has a byte-order mark, and drops the mark. */
export function decodeText(bytes: Buffer, path: string): string {
  try {
    return new TextDecoder(encodingOf(bytes), { fatal: true }).decode(bytes);
  } catch (error) {
    if (errorCode(error) !== 'ERR_ENCODING_INVALID_ENCODED_DATA') throw error;
    const line = bytes.toString('utf8').split('\ufffd', 1).join('').split('\n').length;
    throw new TritiumError('input', `${path}:${line}: this is not UTF-8 text; save the file as UTF-8`);
  }
}

/** Reads a file that a person wrote. `what` names it in errors, such as "plan". */
export function readUserText(path: string, what: string): string {
  try {
    return decodeText(readFileSync(path), path);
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

const TAIL_BYTES = 4096;

/** The last lines of a log, which may be absent. A carriage return starts a line anew, as on a terminal. */
export function tailOf(path: string, lines: number): string[] {
  const size = statSync(path, { throwIfNoEntry: false })?.size;
  if (size === undefined) return [];
  const bytes = Buffer.alloc(Math.min(size, TAIL_BYTES));
  const fd = openSync(path, 'r');
  try {
    readSync(fd, bytes, 0, bytes.length, size - bytes.length);
  } finally {
    closeSync(fd);
  }
  const all = bytes
    .toString()
    .split(/\r?\n/)
    .map((line) => line.slice(line.lastIndexOf('\r') + 1));
  return all.filter((line) => line.trim() !== '').slice(-lines);
}
