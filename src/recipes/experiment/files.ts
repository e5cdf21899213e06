/** An experiment's JSON files and their SHA-256, which `sha256sum` reproduces. */
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { TritiumError } from '../../errors.js';
import { makeFolder, writeDurably } from '../../platform/files/durable.js';
import { digestFile } from '../../platform/hashing/digest.js';
import { bareHex } from '../campaign/rules/figures.js';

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

/** For files of our own, whose digest the daemon or the caller has checked. */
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
