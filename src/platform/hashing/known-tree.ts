/** Remembers a walk of an input folder, so that one native pass over its stamps can stand for the next walk. */
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import { onDisk } from '../files/names.js';
import {
  describe,
  entryPath,
  isNeverCovered,
  markedNamesIn,
  type Entry,
  type WalkOptions,
} from '../files/walk.js';
import { os } from '../os.js';
import { settledAfter } from './digest-cache.js';

const ENTRIES_BETWEEN_YIELDS = 2048;
const NUMBERS_PER_ENTRY = 8;

interface Folder {
  readonly index: number;
  readonly inode: bigint;
  /** The names of its entries that count, in runs that are joined by slashes to save memory. */
  readonly covered: string[];
  /** The paths of the others. */
  ignored: string[];
  /** Whether an unchanged stamp shows that it still has these entries. */
  isSettled: boolean;
}

/** Entries as the addon takes them. */
interface Batch {
  readonly paths: Buffer;
  readonly stamps: BigInt64Array;
}

function splitPath(path: string): [folder: string, name: string] {
  const slash = path.lastIndexOf('/', path.length - 2);
  return [path.slice(0, Math.max(slash, 0)), path.slice(slash + 1)];
}

function settledAfterBoth({ stats, linkStats }: Entry): number {
  return Math.max(settledAfter(stats), linkStats ? settledAfter(linkStats) : 0);
}

function stampNumbers({ stats, linkStats }: Entry): bigint[] {
  const { ino, size, mtimeNs, ctimeNs } = linkStats ?? stats;
  const target = linkStats ? [stats.ino, stats.size, stats.mtimeNs, stats.ctimeNs] : [0n, 0n, 0n, 0n];
  return [ino, size, mtimeNs, ctimeNs, ...target];
}

/** Ends each path with a NUL. One in the same folder as the path before it is shortened to its name. */
function joinPaths(paths: readonly string[]): Buffer {
  let folder: string | undefined;
  const shortened = paths.map((path) => {
    const [before, cut] = [folder, path.lastIndexOf('/') + 1];
    folder = path.slice(0, cut);
    return onDisk(folder === before && cut < path.length ? path.slice(cut) : path);
  });
  return shortened.every((path) => typeof path === 'string')
    ? Buffer.from(`${shortened.join('\0')}\0`)
    : Buffer.concat(shortened.flatMap((path) => [Buffer.from(path), Buffer.of(0)]));
}

/** Give it every entry of a walk with `add`, and then call `finish`. */
export class KnownTree {
  /** The wall time after which a write to any of the files moves its stamp. */
  settledAfter = 0;
  private readonly folders = new Map<string, Folder>();
  private readonly batches: Batch[] = [];
  /** The entries that are in no batch yet. */
  private waiting: Entry[] = [];

  /** `walkedAt` is the wall time at which the walk began. */
  constructor(
    private readonly root: string,
    private readonly options: WalkOptions,
    private readonly walkedAt: number,
  ) {}

  add(entry: Entry): void {
    const index = this.batches.length * ENTRIES_BETWEEN_YIELDS + this.waiting.length;
    const after = settledAfterBoth(entry);
    if (entry.kind === 'folder') {
      const isSettled = this.walkedAt > after;
      this.folders.set(entry.path, { index, inode: entry.stats.ino, covered: [], ignored: [], isSettled });
    } else {
      this.settledAfter = Math.max(this.settledAfter, after);
    }
    if (this.waiting.push(entry) === ENTRIES_BETWEEN_YIELDS) this.closeBatch();
  }

  /** `ignored` has the paths that the walk left out. */
  finish(ignored: readonly string[]): this {
    if (this.waiting.length > 0) this.closeBatch();
    for (const path of ignored) this.folders.get(splitPath(path)[0])?.ignored.push(path);
    return this;
  }

  /**
   * If a walk would find the same entries, and the same stamps on all but folders, returns each folder that differs
   * from the remembered walk or may differ. Otherwise it returns undefined, and the tree must be walked again.
   */
  async revalidate(): Promise<Entry[] | undefined> {
    const changed = new Set<number>();
    for (const [batch, { paths, stamps }] of this.batches.entries()) {
      if (batch > 0) await yieldToLoop();
      for (const index of os().changedStamps(paths, stamps))
        changed.add(batch * ENTRIES_BETWEEN_YIELDS + index);
    }
    const relisted: Entry[] = [];
    for (const [path, folder] of this.folders) {
      if (changed.delete(folder.index) || !folder.isSettled) {
        const entry = this.relist(path, folder);
        if (!entry) return undefined;
        relisted.push(entry);
      } else if (!folder.ignored.every((each) => this.isIgnored(each))) {
        // Whether an entry is ignored may depend on what is in it.
        return undefined;
      }
    }
    return changed.size === 0 ? relisted : undefined;
  }

  private isIgnored(path: string): boolean {
    return isNeverCovered(this.root, path) || this.options.ignores?.(path) === true;
  }

  private closeBatch(): void {
    const entries = this.waiting;
    this.waiting = [];
    const stamps = new BigInt64Array(entries.length * NUMBERS_PER_ENTRY);
    const names = new Map<string, string[]>();
    for (const [index, entry] of entries.entries()) {
      stamps.set(stampNumbers(entry), index * NUMBERS_PER_ENTRY);
      if (entry.path === '') continue;
      const [parent, name] = splitPath(entry.path);
      if (!names.get(parent)?.push(name)) names.set(parent, [name]);
    }
    for (const [parent, run] of names) this.folders.get(parent)?.covered.push(run.join('/'));
    const paths = joinPaths(entries.map(({ path }) => entryPath(this.root, path, this.options)));
    this.batches.push({ paths, stamps });
  }

  /** Reads a folder again, and returns it if it is the same folder with the same entries that count. */
  private relist(path: string, folder: Folder): Entry | undefined {
    const readAt = Date.now();
    const entry = describe(this.root, path, this.options);
    if (entry?.kind !== 'folder' || entry.stats.ino !== folder.inode) return undefined;
    const covered = new Set(folder.covered.flatMap((run) => run.split('/')));
    const names = markedNamesIn(entryPath(this.root, path, this.options));
    const others = names.filter((name) => !covered.has(name.replace(/\/$/, '')));
    const ignored = others.map((name) => (path === '' ? name : `${path}/${name}`));
    if (names.length - others.length !== covered.size || !ignored.every((each) => this.isIgnored(each)))
      return undefined;
    folder.ignored = ignored;
    folder.isSettled = readAt > settledAfterBoth(entry);
    const { stamps } = this.batches[Math.floor(folder.index / ENTRIES_BETWEEN_YIELDS)] ?? {};
    stamps?.set(stampNumbers(entry), (folder.index % ENTRIES_BETWEEN_YIELDS) * NUMBERS_PER_ENTRY);
    return { ...entry, hasIgnored: ignored.length > 0 };
  }
}
