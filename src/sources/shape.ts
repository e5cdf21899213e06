/** What a tree of a run's stored copies holds. Paths are normalised, and relative to the run's folder unless absolute. */
import { posix } from 'node:path';
import type { FrozenPlan } from '../events/frozen-plan.js';
import type { StoredFile } from '../events/sources.js';
import type { EvidenceScanner } from '../evidence/comparison.js';
import { upwards, type StoredSources } from '../store/manifest.js';

export function isAtOrUnder(roots: ReadonlySet<string>, path: string): boolean {
  for (const above of upwards(path)) if (roots.has(above)) return true;
  return false;
}

export class Shape {
  readonly files = new Map<string, StoredFile>();
  /** The text of each link that leads nowhere. */
  readonly links = new Map<string, string>();
  /** The mode of each folder that is part of an input. */
  readonly modes = new Map<string, number>();
  /** The paths directly inside each folder. */
  readonly folders = new Map<string, Set<string>>();
  /** The frozen files and folders that have no copy here, and so show through from the working tree. */
  readonly uncopied = new Set<string>();

  constructor(sources: StoredSources | undefined, { holdouts = [] }: Pick<FrozenPlan, 'holdouts'>) {
    const { files = [], links = [], folders = [], uncopied = [] } = sources?.manifest ?? {};
    const held = new Set(holdouts.map((path) => posix.join(path)));
    const notHeld = ({ path }: { path: string }): boolean => held.size === 0 || !isAtOrUnder(held, path);
    for (const { path, mode } of folders.filter(notHeld)) {
      this.modes.set(path, mode);
      this.addFolder(path);
    }
    for (const file of files.filter(notHeld)) {
      if (file.holdout) this.uncopied.add(file.path);
      else this.files.set(this.addToParent(file.path), file);
    }
    for (const { path, link } of links.filter(notHeld)) this.links.set(this.addToParent(path), link);
    for (const { path } of uncopied.filter(notHeld)) this.uncopied.add(path);
    for (const path of held) this.uncopied.add(path);
  }

  has(path: string): boolean {
    return this.files.has(path) || this.folders.has(path) || this.links.has(path);
  }

  addFolder(path: string): void {
    if (this.folders.has(path)) return;
    this.folders.set(path, new Set());
    this.addToParent(path);
  }

  private addToParent(path: string): string {
    const [, parent] = upwards(path);
    if (parent === undefined) return path;
    this.addFolder(parent);
    this.folders.get(parent)?.add(path);
    return path;
  }
}

/** Returns a test of whether any of the plan's inputs, as `scanner` measures them, would cover an entry. */
export function coverage(
  scanner: EvidenceScanner,
  { inputs }: FrozenPlan,
): (path: string, isFolder: boolean) => boolean {
  const rules = new Map(inputs.map((input) => [posix.join(input), scanner.walkOptions('input', input)]));
  return (path, isFolder) => {
    const chain: string[] = [];
    for (const above of upwards(path)) {
      const { ignores } = rules.get(above) ?? {};
      const inside = (each: string): string =>
        `${above === '.' ? each : posix.relative(above, each)}${isFolder || each !== path ? '/' : ''}`;
      if (ignores && !chain.some((each) => ignores(inside(each)))) return true;
      chain.unshift(above);
    }
    return false;
  };
}
