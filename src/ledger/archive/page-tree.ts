/**
 * An ordered map of text in a B+ tree whose pages are never changed. A branch names each child by its digest, so
 * whoever trusts the root's digest can trust each entry that is read, and also that a key is absent.
 *
 * A page is the line `leaf` or `branch`, and then a line for each entry: its key, a tab and its value. A branch's keys
 * are its children's first keys, and its values their addresses.
 */
import { DamagedArchive, type Entry } from '../../projections/table/run-table.js';
import { blake3Hex } from '../../proofs/chain.js';

/** In characters. A page with one large entry is longer. */
const PAGE_LENGTH = 6000;
const MAX_CACHED_LENGTH = 1_000_000;

/** A page's row in the table, a space, and its digest. */
export type Address = string;

export interface PageWriter {
  /** Returns the new page's row. */
  write(text: string): number;
  /** Says that the new tree does without this row. */
  retire(row: number): void;
}

/** A new value for a key, or undefined to delete it. */
export type Change = readonly [key: string, value: string | undefined];

interface Page {
  readonly isLeaf: boolean;
  readonly entries: readonly Entry[];
}

function parsePage(text: string): Page {
  const [kind, ...lines] = text.split('\n');
  const entries = lines.map((line): Entry => {
    const tab = line.indexOf('\t');
    return [line.slice(0, tab), line.slice(tab + 1)];
  });
  return { isLeaf: kind === 'leaf', entries };
}

/** Counts the entries whose key is below `key`. */
function countBelow(entries: readonly (Entry | Change)[], key: string): number {
  let [low, high] = [0, entries.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if ((entries[middle]?.[0] ?? '') < key) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** The lowest key above this one. */
function after(key: string): string {
  return `${key}\0`;
}

/** The lowest key above all that start with `prefix`, which has some character below U+FFFF. */
function afterAll(prefix: string): string {
  const raisable = prefix.replace(/\uffff+$/, '');
  return raisable.slice(0, -1) + String.fromCharCode(raisable.charCodeAt(raisable.length - 1) + 1);
}

function sorted<Item extends Entry | Change>(items: Iterable<Item>): Item[] {
  return [...items].sort(([left], [right]) => (left < right ? -1 : 1));
}

/** Writes entries as pages of about equal length, and returns their parent's entries. */
function writePages({ isLeaf, entries }: Page, writer: PageWriter): Entry[] {
  const total = entries.reduce((sum, [key, value]) => sum + key.length + value.length, 0);
  const wanted = total / Math.ceil(total / PAGE_LENGTH);
  const written: Entry[] = [];
  let [first, length] = [0, 0];
  for (const [index, [key, value]] of entries.entries()) {
    length += key.length + value.length;
    // Each level of branches must be shorter than the one below.
    const isFull = length >= wanted && (isLeaf || index > first);
    if (!isFull && index < entries.length - 1) continue;
    const own = entries.slice(first, index + 1);
    const text = [isLeaf ? 'leaf' : 'branch', ...own.map((entry) => entry.join('\t'))].join('\n');
    written.push([own[0]?.[0] ?? '', `${writer.write(text)} ${blake3Hex(text)}`]);
    [first, length] = [index + 1, 0];
  }
  return written;
}

export class PageTree {
  private readonly cache = new Map<Address, Page>();
  private cachedLength = 0;

  /** The root of an empty tree is null. */
  constructor(
    public root: Address | null,
    private readonly read: (row: number) => Buffer | undefined,
  ) {}

  get(key: string): string | undefined {
    const [found, value] = this.slice(this.root, key, false)[0] ?? [];
    return found === key ? value : undefined;
  }

  /** The entries whose key starts with `prefix`. It finds each leaf anew, so the root may change meanwhile. */
  *scan(prefix: string, descending: boolean): Generator<Entry, void> {
    for (let bound = descending ? afterAll(prefix) : prefix; ;) {
      const entries = this.slice(this.root, bound, descending);
      for (const entry of entries) {
        if (!entry[0].startsWith(prefix)) return;
        yield entry;
      }
      const [last] = entries.at(-1) ?? [];
      if (last === undefined) return;
      bound = descending ? last : after(last);
    }
  }

  /** Writes the pages of a tree with these changes, and returns its root. This tree stays as it is. */
  changed(changes: Iterable<Change>, writer: PageWriter): Address | null {
    const all = sorted(changes);
    if (all.length === 0) return this.root;
    let level = this.rewrite(this.root, all, writer);
    while (level.length > 1) level = writePages({ isLeaf: false, entries: level }, writer);
    return level[0]?.[1] ?? null;
  }

  /** Every entry. Throws `DamagedArchive` unless the pages are in order, so that a search would find each one. */
  *checkedEntries(): Generator<Entry, void> {
    let last = '';
    for (const entries of this.root === null ? [] : this.leaves(this.root)) {
      for (const entry of entries) {
        if (entry[0] <= last) throw new DamagedArchive('its keys are out of order');
        last = entry[0];
        yield entry;
      }
    }
  }

  private *leaves(address: Address, firstKey?: string): Generator<readonly Entry[], void> {
    const { isLeaf, entries } = this.page(address);
    if (entries.length === 0 || (firstKey !== undefined && entries[0]?.[0] !== firstKey))
      throw new DamagedArchive(`page ${parseInt(address)} is not where its keys belong`);
    if (isLeaf) yield entries;
    else for (const [key, child] of entries) yield* this.leaves(child, key);
  }

  private page(address: Address): Page {
    const cached = this.cache.get(address);
    if (cached) return cached;
    const row = parseInt(address);
    const bytes = this.read(row);
    if (!bytes || address !== `${row} ${blake3Hex(bytes)}`)
      throw new DamagedArchive(`page ${row} is ${bytes ? 'altered' : 'missing'}`);
    if (this.cachedLength > MAX_CACHED_LENGTH) {
      this.cache.clear();
      this.cachedLength = 0;
    }
    const page = parsePage(bytes.toString());
    this.cache.set(address, page);
    this.cachedLength += bytes.length;
    return page;
  }

  /** The entries from `bound` up, or those below it going down, as far as the first leaf that has any. */
  private slice(address: Address | null, bound: string, descending: boolean): Entry[] {
    if (address === null) return [];
    const { isLeaf, entries } = this.page(address);
    const below = countBelow(entries, bound);
    if (isLeaf) return descending ? entries.slice(0, below).reverse() : entries.slice(below);
    const child = (index: number): Entry[] => this.slice(entries[index]?.[1] ?? null, bound, descending);
    if (descending) return child(below - 1);
    const found = entries[below]?.[0] === bound ? [] : child(below - 1);
    return found.length > 0 ? found : child(below);
  }

  /** Returns the entries that replace this page's in its parent. */
  private rewrite(address: Address | null, changes: readonly Change[], writer: PageWriter): Entry[] {
    const { isLeaf, entries } = address === null ? { isLeaf: true, entries: [] } : this.page(address);
    if (address !== null) writer.retire(parseInt(address));
    if (isLeaf) {
      const merged = [...new Map<string, string | undefined>([...entries, ...changes])];
      const kept = merged.filter((entry): entry is [string, string] => entry[1] !== undefined);
      return writePages({ isLeaf, entries: sorted(kept) }, writer);
    }
    let done = 0;
    const children = entries.flatMap((entry, index) => {
      const next = entries[index + 1];
      const own = changes.slice(done, (done = next ? countBelow(changes, next[0]) : changes.length));
      return own.length > 0 ? this.rewrite(entry[1], own, writer) : [entry];
    });
    return writePages({ isLeaf, entries: children }, writer);
  }
}
