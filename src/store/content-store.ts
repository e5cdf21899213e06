/** A home's copies of source files, each named by its digest and stored once. */
import { randomBytes } from 'node:crypto';
import {
  chmodSync,
  constants,
  copyFileSync,
  mkdirSync,
  readFileSync,
  renameSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { errorCode, failureWithRemedy, type TritiumError } from '../errors.js';
import { makeFolder, removeIfEmpty, syncPath, syncPaths, SYNCS_AT_ONCE } from '../platform/files/durable.js';
import { onDisk } from '../platform/files/names.js';
import { namesIn, statIfPresent } from '../platform/files/paths.js';
import { BulkHasher } from '../platform/hashing/digest.js';
import { protectedMode } from '../platform/home-safety.js';
import { isFolder } from '../platform/run-folder.js';

const COPY_NAME = /^blake3-[0-9a-f]{64}$/;

export function digestOfBytes(bytes: Buffer): string {
  return `blake3:${new BulkHasher().update(bytes).hex()}`;
}

export class ContentStore {
  constructor(readonly folder: string) {}

  /** Copies are written here first, so that a crash's leftovers can be found without listing the whole store. */
  get incoming(): string {
    return join(this.folder, '.incoming');
  }

  pathOf(digest: string): string {
    return join(this.folder, digest.replace(/[^a-z0-9]/g, '-'));
  }

  /** Whether a copy of the right size is there. Only reading it shows that it is intact. */
  has(digest: string, bytes: number): boolean {
    return statIfPresent(this.pathOf(digest))?.size === BigInt(bytes);
  }

  digests(): string[] {
    const names = isFolder(this.folder) ? namesIn(this.folder) : [];
    return names.filter((name) => COPY_NAME.test(name)).map((name) => name.replace('-', ':'));
  }

  /** The paths of copies that are being written, or that a crash cut short. */
  temporaries(): string[] {
    return (isFolder(this.incoming) ? namesIn(this.incoming) : []).map((name) => join(this.incoming, name));
  }

  /** Returns a copy's bytes, or undefined if it is missing or damaged. */
  read(digest: string): Buffer | undefined {
    try {
      const bytes = readFileSync(this.pathOf(digest));
      return digestOfBytes(bytes) === digest ? bytes : undefined;
    } catch (error) {
      if (errorCode(error) === 'ENOENT') return undefined;
      throw error;
    }
  }

  /** The error for a copy of `path` that `read` could not return. */
  damaged(digest: string, path: string): TritiumError {
    return failureWithRemedy(
      'altered',
      `the stored copy of ${path}, ${this.pathOf(digest)}, is missing or was altered`,
      'restore it from a backup of the home',
    );
  }

  /** Lets `fill` add copies. Once this resolves they are durable, and so is every copy that `has` found meanwhile. */
  async adding<Result>(fill: (batch: Batch) => Promise<Result>): Promise<Result> {
    makeFolder(this.folder, 0o700);
    const batch = new Batch(this);
    try {
      const result = await fill(batch);
      await batch.publish();
      // A killed daemon may have named a copy without syncing the folder.
      syncPath(this.folder);
      return result;
    } finally {
      batch.discard();
    }
  }
}

/** Copies on their way into the store. Each gets its name only after its contents are synced. */
export class Batch {
  /** The temporary file of each digest. */
  private readonly pending = new Map<string, string>();
  private readonly mode: number;

  constructor(private readonly store: ContentStore) {
    this.mode = protectedMode(store.folder, 0o400);
  }

  has(digest: string, bytes: number): boolean {
    return this.pending.has(digest) || this.store.has(digest, bytes);
  }

  /** The caller has checked that `bytes` have this digest. */
  async write(digest: string, bytes: Buffer): Promise<void> {
    if (this.pending.size >= SYNCS_AT_ONCE) await this.publish();
    writeFileSync(this.reserve(digest), bytes, { flag: 'wx', mode: this.mode });
  }

  /** Shares the file's blocks. Returns false if its file system cannot, or if `isUnchanged` fails afterwards. */
  clone(digest: string, path: string, isUnchanged: () => boolean): boolean {
    const temporary = this.reserve(digest);
    try {
      copyFileSync(onDisk(path), temporary, constants.COPYFILE_FICLONE_FORCE);
      chmodSync(temporary, this.mode);
      if (isUnchanged()) return true;
    } catch (error) {
      if (errorCode(error) === undefined) throw error;
    }
    rmSync(temporary, { force: true });
    this.pending.delete(digest);
    return false;
  }

  /** Copies a file of another store, unless it has just been deleted. */
  async copy(digest: string, path: string): Promise<void> {
    if (this.pending.size >= SYNCS_AT_ONCE) await this.publish();
    const temporary = this.reserve(digest);
    try {
      copyFileSync(path, temporary, constants.COPYFILE_FICLONE);
      chmodSync(temporary, this.mode);
    } catch (error) {
      if (errorCode(error) !== 'ENOENT' || statIfPresent(path)) throw error;
      this.pending.delete(digest);
    }
  }

  async publish(): Promise<void> {
    await syncPaths([...this.pending.values()]);
    for (const [digest, temporary] of this.pending) renameSync(temporary, this.store.pathOf(digest));
    this.pending.clear();
  }

  discard(): void {
    for (const temporary of this.pending.values()) rmSync(temporary, { force: true });
    removeIfEmpty(this.store.incoming);
  }

  private reserve(digest: string): string {
    mkdirSync(this.store.incoming, { recursive: true, mode: 0o700 });
    const temporary = join(this.store.incoming, `.copy.tmp-${randomBytes(6).toString('hex')}`);
    this.pending.set(digest, temporary);
    return temporary;
  }
}
