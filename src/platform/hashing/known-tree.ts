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
  entry: Entry;
  /** The names of its entries that count. */
  readonly covered: Set<string>;
  /** The paths of the others. */
  ignored: string[];
  /** Whether an unchanged stamp shows that it still has these entries. */
  isSettled: boolean;
}

function splitPath(path: string): [folder: string, name: string] {
  const slash = path.lastIndexOf('/', path.length - 2);
  return [path.slice(0, Math.max(slash, 0)), path.slice(slash + 1)];
}

function settledAfterBoth({ stats, linkStats }: Entry): number {
  return Math.max(settledAfter(stats), linkStats ? settledAfter(linkStats) : 0);
}

export class KnownTree {
  /** The wall time after which a write to any of the files moves its stamp. */
  readonly settledAfter: number = 0;
  private readonly folders = new Map<string, Folder>();
  private readonly stamps: BigInt64Array;
  /** The entries' paths, in the batches that the addon takes. */
  private readonly batches: Buffer[] = [];

  /** `ignored` has the paths that the walk left out, and `walkedAt` is the wall time at which it began. */
  constructor(
    private readonly root: string,
    private readonly options: WalkOptions,
    {
      entries,
      ignored,
      walkedAt,
    }: { entries: readonly Entry[]; ignored: readonly string[]; walkedAt: number },
  ) {
    this.stamps = new BigInt64Array(entries.length * NUMBERS_PER_ENTRY);
    for (const [index, entry] of entries.entries()) {
      this.setStamp(index, entry);
      const [parent, name] = splitPath(entry.path);
      if (index > 0) this.folders.get(parent)?.covered.add(name);
      const after = settledAfterBoth(entry);
      if (entry.kind !== 'folder') this.settledAfter = Math.max(this.settledAfter, after);
      else
        this.folders.set(entry.path, {
          index,
          entry,
          covered: new Set(),
          ignored: [],
          isSettled: walkedAt > after,
        });
    }
    for (const path of ignored) this.folders.get(splitPath(path)[0])?.ignored.push(path);
    for (let first = 0; first < entries.length; first += ENTRIES_BETWEEN_YIELDS) {
      const batch = entries.slice(first, first + ENTRIES_BETWEEN_YIELDS);
      const paths = batch.map(({ path }) => onDisk(entryPath(root, path, options)));
      this.batches.push(
        paths.every((path) => typeof path === 'string')
          ? Buffer.from(`${paths.join('\0')}\0`)
          : Buffer.concat(paths.flatMap((path) => [Buffer.from(path), Buffer.of(0)])),
      );
    }
  }

  /**
   * If a walk would find the same entries, and the same stamps on all but folders, returns each folder that differs
   * from the remembered walk or may differ. Otherwise it returns undefined, and the tree must be walked again.
   */
  async revalidate(): Promise<Entry[] | undefined> {
    const changed = new Set<number>();
    for (const [batch, paths] of this.batches.entries()) {
      if (batch > 0) await yieldToLoop();
      const first = batch * ENTRIES_BETWEEN_YIELDS;
      const stamps = this.stamps.subarray(
        first * NUMBERS_PER_ENTRY,
        (first + ENTRIES_BETWEEN_YIELDS) * NUMBERS_PER_ENTRY,
      );
      for (const index of os().changedStamps(paths, stamps)) changed.add(first + index);
    }
    const relisted: Entry[] = [];
    for (const folder of this.folders.values()) {
      if (changed.delete(folder.index) || !folder.isSettled) {
        if (!this.relist(folder)) return undefined;
        relisted.push(folder.entry);
      } else if (!folder.ignored.every((path) => this.isIgnored(path))) {
        // Whether an entry is ignored may depend on what is in it.
        return undefined;
      }
    }
    return changed.size === 0 ? relisted : undefined;
  }

  private isIgnored(path: string): boolean {
    return isNeverCovered(this.root, path) || this.options.ignores?.(path) === true;
  }

  /** Reads a folder again, and returns whether it is the same folder with the same entries that count. */
  private relist(folder: Folder): boolean {
    const [readAt, { path, stats }] = [Date.now(), folder.entry];
    const entry = describe(this.root, path, this.options);
    if (entry?.kind !== 'folder' || entry.stats.ino !== stats.ino) return false;
    const names = markedNamesIn(entryPath(this.root, path, this.options));
    const others = names.filter((name) => !folder.covered.has(name.replace(/\/$/, '')));
    const ignored = others.map((name) => (path === '' ? name : `${path}/${name}`));
    if (
      names.length - others.length !== folder.covered.size ||
      !ignored.every((each) => this.isIgnored(each))
    )
      return false;
    folder.entry = { ...entry, hasIgnored: ignored.length > 0 };
    folder.ignored = ignored;
    folder.isSettled = readAt > settledAfterBoth(entry);
    this.setStamp(folder.index, entry);
    return true;
  }

  private setStamp(index: number, { stats, linkStats }: Entry): void {
    const { ino, size, mtimeNs, ctimeNs } = linkStats ?? stats;
    const target = linkStats ? [stats.ino, stats.size, stats.mtimeNs, stats.ctimeNs] : [0n, 0n, 0n, 0n];
    this.stamps.set([ino, size, mtimeNs, ctimeNs, ...target], index * NUMBERS_PER_ENTRY);
  }
}
