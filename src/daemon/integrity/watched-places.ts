/** The paths that are watched, each with what depends on it. */
import { dirname } from 'node:path';

/** A path's folders, from its own up to the root. */
function foldersAbove(path: string): string[] {
  return path === '/' ? [] : [dirname(path), ...foldersAbove(dirname(path))];
}

export class WatchedPlaces<Item> {
  private readonly items = new Map<string, Item[]>();
  /** How many of the paths lie inside each folder. */
  private readonly counts = new Map<string, number>();

  add(path: string, item: Item): void {
    const items = this.items.get(path);
    if (!items) this.count(path, 1);
    this.items.set(path, [...(items ?? []), item]);
  }

  remove(path: string, item: Item): void {
    const rest = this.items.get(path)?.filter((each) => each !== item) ?? [];
    if (rest.length > 0) this.items.set(path, rest);
    else if (this.items.delete(path)) this.count(path, -1);
  }

  /** Whether any of the paths is this one, contains it or lies inside it. */
  overlaps(path: string): boolean {
    return this.counts.has(path) || [path, ...foldersAbove(path)].some((each) => this.items.has(each));
  }

  /** What depends on a path that is this one, contains it, or is an entry of it. */
  near(path: string): Item[] {
    const entries = this.counts.has(path)
      ? [...this.items.keys()].filter((each) => dirname(each) === path)
      : [];
    return [...entries, path, ...foldersAbove(path)].flatMap((each) => this.items.get(each) ?? []);
  }

  private count(path: string, change: number): void {
    for (const folder of foldersAbove(path)) {
      const count = (this.counts.get(folder) ?? 0) + change;
      if (count > 0) this.counts.set(folder, count);
      else this.counts.delete(folder);
    }
  }
}
