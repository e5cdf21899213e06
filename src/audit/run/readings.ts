/** Hashes files for `verify`. Runs share stored copies and working trees, so each path is read once. */
import { errorCode } from '../../errors.js';
import { statIfPresent } from '../../platform/files/paths.js';
import { algorithmOf, digestFile } from '../../platform/hashing/digest.js';

export interface Reading {
  readonly digest: string;
  readonly bytes: number;
}

/** Hashes with the algorithm of `like`. Returns undefined if the path leads to no regular file. */
export async function readFile(path: string, like: string): Promise<Reading | undefined> {
  try {
    const stats = statIfPresent(path);
    if (!stats?.isFile()) return undefined;
    return { digest: await digestFile(path, algorithmOf(like)), bytes: Number(stats.size) };
  } catch (error) {
    if (['ENOENT', 'ENOTDIR', 'EISDIR'].includes(errorCode(error) ?? '')) return undefined;
    throw error;
  }
}

export class Readings {
  private readonly known = new Map<string, Reading | undefined>();

  async of(path: string, like: string): Promise<Reading | undefined> {
    const key = `${algorithmOf(like)} ${path}`;
    if (!this.known.has(key)) this.known.set(key, await readFile(path, like));
    return this.known.get(key);
  }
}
