/** Finds the files that a replay needs by their digests: in the bundle, or among those that the auditor supplies. */
import { closeSync, constants, copyFileSync, openSync, writeFileSync } from 'node:fs';
import { TritiumError } from '../../errors.js';
import type { FileDigest } from '../../events/values.js';
import { bothDigestsOf, type BothDigests } from '../../evidence/files.js';
import { displayPath, onDisk } from '../../platform/files/names.js';
import { statIfPresent } from '../../platform/files/paths.js';
import { entryPath, walk } from '../../platform/files/walk.js';
import type { BundleFile } from '../bundle/file.js';
import { readFile } from '../run/readings.js';

export class Supply {
  /** The path of each content that was found outside the bundle. */
  private readonly found = new Map<string, string>();
  /** A second search reads no file again. */
  private readonly hashed = new Map<string, BothDigests>();

  constructor(private readonly bundle: BundleFile) {}

  has(digest: string): boolean {
    return this.bundle.files.has(digest) || this.found.has(digest);
  }

  add(digest: string, path: string): void {
    this.found.set(digest, path);
  }

  /** Hashes the files at or under these paths, whatever their names, until all that are `wanted` are found. */
  async search(paths: readonly string[], wanted: readonly FileDigest[]): Promise<void> {
    const absent = paths.find((path) => !statIfPresent(path));
    if (absent !== undefined)
      throw new TritiumError('input', `--data ${absent} does not exist; check the path`);
    const lacking = new Set(wanted.map(({ digest }) => digest).filter((digest) => !this.has(digest)));
    const options = { followLinks: true };
    for (const root of paths) {
      for (const entry of walk(root, options)) {
        if (lacking.size === 0) return;
        if (entry.kind !== 'file') continue;
        const path = entryPath(root, entry.path, options);
        const digests = this.hashed.get(path) ?? (await bothDigestsOf(path));
        this.hashed.set(path, digests);
        for (const digest of [`blake3:${digests.blake3}`, `sha256:${digests.sha256}`])
          if (lacking.delete(digest)) this.add(digest, path);
      }
    }
  }

  /** Creates `target`. It hashes the copy, since the original may have changed since it was found. */
  async write({ path, digest }: FileDigest, target: string): Promise<void> {
    const range = this.bundle.files.get(digest);
    if (range) {
      const fd = openSync(onDisk(target), 'wx');
      try {
        this.bundle.readFile(range, (chunk) => writeFileSync(fd, chunk));
      } finally {
        closeSync(fd);
      }
    } else {
      const source = onDisk(this.found.get(digest) ?? '');
      copyFileSync(source, onDisk(target), constants.COPYFILE_FICLONE | constants.COPYFILE_EXCL);
    }
    if ((await readFile(target, digest))?.digest === digest) return;
    throw new TritiumError(
      'unestablished',
      `${displayPath(path)} changed while it was copied; repeat the command`,
    );
  }
}
