/** The SHA-256 of a model's or an adapter's folder, which coreutils can recompute. */
import { createHash } from 'node:crypto';
import { join } from 'node:path';
import { stampOf, visibleEntries, type Entry } from '../../../platform/files/walk.js';
import { digestFile } from '../../../platform/hashing/digest.js';
import { bareHex } from '../../campaign/rules/figures.js';

function sortedFiles(folder: string): Entry[] {
  return visibleEntries(folder)
    .filter(({ kind }) => kind === 'file')
    .sort((left, right) => Buffer.compare(Buffer.from(left.path), Buffer.from(right.path)));
}

/** The hex SHA-256 of what `sha256sum` prints for the folder's files, in the byte order of their paths. */
export async function folderSha256(folder: string): Promise<string> {
  const listing = createHash('sha256');
  for (const { path } of sortedFiles(folder)) {
    listing.update(`${bareHex(await digestFile(join(folder, path), 'sha256'))}  ${path}\n`);
  }
  return listing.digest('hex');
}

/** Changes whenever the digest may have. */
export function folderStamp(folder: string): string {
  return JSON.stringify(sortedFiles(folder).map(({ path, stats }) => [path, stampOf(stats)]));
}
