/**
 * File names as text. Linux allows names that are not UTF-8, and JSON cannot hold those. So each byte that is no part of
 * a UTF-8 character is written as NUL and two lowercase hex digits. No real name has a NUL, so none can be mistaken for that.
 */
import { isUtf8 } from 'node:buffer';
import { readlinkSync, realpathSync } from 'node:fs';

const ESCAPED_BYTE = /\0([89a-f][0-9a-f])/g;
const CHARACTER_LENGTHS = [1, 2, 3, 4];

export function decodeName(bytes: Buffer): string {
  if (isUtf8(bytes)) return bytes.toString();
  let name = '';
  for (let at = 0; at < bytes.length;) {
    const length = CHARACTER_LENGTHS.find((each) => isUtf8(bytes.subarray(at, at + each)));
    name += length ? bytes.toString('utf8', at, at + length) : `\0${bytes.toString('hex', at, at + 1)}`;
    at += length ?? 1;
  }
  return name;
}

export function isUtf8Path(path: string): boolean {
  return !path.includes('\0');
}

/** The path as `node:fs` takes it. */
export function onDisk(path: string): string | Buffer {
  if (isUtf8Path(path)) return path;
  const pieces = path.split(ESCAPED_BYTE);
  return Buffer.concat(pieces.map((piece, index) => Buffer.from(piece, index % 2 === 0 ? 'utf8' : 'hex')));
}

/** Whether a file could have this path. One from a bundle may be anything. */
export function isPossiblePath(path: string): boolean {
  return !onDisk(path).includes('\0');
}

/** For messages: `caf\xe9.txt`. */
export function displayPath(path: string): string {
  return path.replace(ESCAPED_BYTE, '\\x$1');
}

/** Whether Node may have replaced bytes when it made this text of a name. */
export function isLossy(name: string): boolean {
  return name.includes('\ufffd');
}

export function readLink(path: string): string {
  return decodeName(readlinkSync(onDisk(path), 'buffer'));
}

export function realPath(path: string): string {
  const real = realpathSync.native(onDisk(path));
  return isLossy(real) ? decodeName(realpathSync.native(onDisk(path), 'buffer')) : real;
}
