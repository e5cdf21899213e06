/** Reads and writes an experiment's files. Their digests are SHA-256, so that `sha256sum` reproduces them. */
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { TritiumError } from '../../errors.js';
import { makeFolder, writeDurably } from '../../platform/files/durable.js';
import { visibleEntries, type Entry } from '../../platform/files/walk.js';
import { digestFile } from '../../platform/hashing/digest.js';
import { bareHex } from '../../proofs/chain.js';

export function sha256Of(bytes: string | Uint8Array): string {
  return createHash('sha256').update(bytes).digest('hex');
}

export async function fileSha256(path: string): Promise<string> {
  return bareHex(await digestFile(path, 'sha256'));
}

export function jsonText(value: unknown): string {
  return `${JSON.stringify(value, null, 2)}\n`;
}

/** Returns the SHA-256 of what it wrote. */
export function writeFile(path: string, bytes: string | Uint8Array): string {
  makeFolder(dirname(path));
  writeDurably(path, bytes);
  return sha256Of(bytes);
}

export function writeJson(path: string, value: unknown): string {
  return writeFile(path, jsonText(value));
}

/** Reads a file that tritium wrote, and whose digest the daemon or the caller has checked. */
export function readJson(path: string): unknown {
  return JSON.parse(readFileSync(path, 'utf8'));
}

export function readJsonLines(path: string): unknown[] {
  const lines = readFileSync(path, 'utf8').split('\n').slice(0, -1);
  return lines.map((line): unknown => JSON.parse(line));
}

export function altered(problem: string): TritiumError {
  return new TritiumError('altered', `${problem}; put it back, or prepare a new experiment`);
}

/** Lists a folder's files in the byte order of their paths, without hidden ones. */
export function filesIn(folder: string): Entry[] {
  return visibleEntries(folder)
    .filter(({ kind }) => kind === 'file')
    .sort((left, right) => Buffer.compare(Buffer.from(left.path), Buffer.from(right.path)));
}

/** Returns the SHA-256 of what `sha256sum` prints for the folder's files. */
export async function folderSha256(folder: string): Promise<string> {
  let listing = '';
  for (const { path } of filesIn(folder)) listing += `${await fileSha256(join(folder, path))}  ${path}\n`;
  return sha256Of(listing);
}
