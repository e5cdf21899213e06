/** Makes a folder on disk hold a run's stored copies, and finds what must show through from the working tree. */
import { chmodSync, constants, lstatSync, mkdirSync, rmSync, symlinkSync, type BigIntStats } from 'node:fs';
import { basename, dirname, posix } from 'node:path';
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import type { StoredFile } from '../events/sources.js';
import { removeIfEmpty, syncPaths } from '../platform/files/durable.js';
import { hasJunkName } from '../platform/files/junk.js';
import { onDisk, readLink } from '../platform/files/names.js';
import { entryExists, joinUnnormalised, namesIn, statIfPresent } from '../platform/files/paths.js';
import { isReadable } from '../platform/files/links.js';
import { withFolderUmask } from '../platform/files/umask.js';
import type { DigestCache } from '../platform/hashing/digest-cache.js';
import { digestFile } from '../platform/hashing/digest.js';
import { PRIVATE_FOLDER } from '../platform/run-folder.js';
import { restoredMode } from '../store/restore.js';
import type { Shape } from './shape.js';

const ENTRIES_BETWEEN_YIELDS = 256;
const BYTECODE = '__pycache__';

export interface TreeOptions {
  readonly shape: Shape;
  /** The run's sources before each of its amendments. Their copies are deleted. */
  readonly earlier: readonly Shape[];
  readonly runFolder: string;
  readonly workingTree: string;
  /** Whether an input covers this entry of the working tree. */
  readonly covers: (path: string, isFolder: boolean) => boolean;
  readonly cache: DigestCache;
  readonly restore: (file: StoredFile, target: string) => Promise<void>;
  /** Where a path's copy goes. */
  readonly locate: (path: string) => string;
  /** Whether a path is the run's to write, and so neither cleared nor filled. */
  readonly isReserved: (path: string) => boolean;
  /** Called for an entry that tritium did not put there. If the shape has that path, it must be moved away. */
  readonly onStranger: (path: string, stats: BigIntStats) => void;
}

/** An entry of the working tree that has no copy. A `covered` one is watched, since a digest depends on it. */
export interface PassedThrough {
  readonly path: string;
  readonly isCovered: boolean;
  readonly isFolder: boolean;
}

/** Python reads the metadata of an editable install from its `.egg-info`. No stage needs other junk. */
function isWorthShowing(name: string): boolean {
  return name !== BYTECODE && name !== PRIVATE_FOLDER && (!hasJunkName(name) || name.endsWith('.egg-info'));
}

export class Tree {
  /** What has been written since the last sync. */
  private readonly unsynced = new Set<string>();
  /** The copies and folders that `fill` found in place. */
  private readonly found: string[] = [];
  private visited = 0;

  constructor(private readonly options: TreeOptions) {}

  /** Leaves only intact copies at and under a path, besides what is reserved and the strangers that may stay. */
  async clear(path: string): Promise<void> {
    const { shape, earlier, locate, isReserved, onStranger } = this.options;
    const place = locate(path);
    const stats = isReserved(path) ? undefined : statIfPresent(place, lstatSync);
    if (!stats) return;
    await this.breathe();
    if (stats.isDirectory() && [shape, ...earlier].some(({ folders }) => folders.has(path))) {
      for (const name of namesIn(place)) await this.clear(posix.join(path, name));
      if (shape.folders.has(path)) return;
      removeIfEmpty(onDisk(place));
      if (entryExists(place) && shape.has(path)) onStranger(path, stats);
      return;
    }
    const verdict = await this.judge(path, place, stats);
    if (verdict === 'stranger') onStranger(path, stats);
    if (verdict === 'ours') rmSync(onDisk(place), { recursive: true, force: true });
    if (verdict !== 'intact') this.unsynced.add(dirname(place));
  }

  /** Writes the copies that are missing at and under a path, and returns what has to show through there. */
  async fill(path: string): Promise<PassedThrough[]> {
    const { shape, locate, restore } = this.options;
    const [place, file, link] = [locate(path), shape.files.get(path), shape.links.get(path)];
    await this.breathe();
    if (!entryExists(place)) {
      if (file) await restore(file, place);
      else if (link !== undefined) symlinkSync(onDisk(link), onDisk(place));
      else this.makeFolder(path, place);
      if (link === undefined) this.unsynced.add(place);
      this.unsynced.add(dirname(place));
    } else if (link === undefined) {
      this.found.push(place);
    }
    const children = shape.folders.get(path);
    if (!children) return [];
    const passed = [this.passedThrough(path)];
    for (const child of children) passed.push(await this.fill(child));
    return passed.flat();
  }

  /** Notes an entry that the caller has added, so that `sync` covers it. */
  added(place: string): void {
    this.unsynced.add(dirname(place));
  }

  /** A power cut that changed the tree under a launch would put its work in doubt. */
  async sync({ all = false } = {}): Promise<void> {
    for (const place of all ? this.found : []) this.unsynced.add(place).add(dirname(place));
    await syncPaths([...this.unsynced].filter(entryExists).map(onDisk));
    this.unsynced.clear();
    this.options.cache.save();
  }

  private async breathe(): Promise<void> {
    if (++this.visited % ENTRIES_BETWEEN_YIELDS === 0) await yieldToLoop();
  }

  private makeFolder(path: string, place: string): void {
    const { shape, workingTree } = this.options;
    const original = (): bigint | undefined => statIfPresent(joinUnnormalised(workingTree, path))?.mode;
    // A copy must be no more readable to others than its original.
    const mode = (shape.modes.get(path) ?? Number(original() ?? 0o777) & 0o777) | constants.S_IRWXU;
    withFolderUmask(this.options.runFolder, () => mkdirSync(onDisk(place), { mode }));
  }

  private async hash(place: string, stats: BigIntStats): Promise<string> {
    const readAt = Date.now();
    const digest = await digestFile(place);
    this.options.cache.remember(place, stats, digest, readAt);
    return digest;
  }

  private async judge(
    path: string,
    place: string,
    stats: BigIntStats,
  ): Promise<'intact' | 'ours' | 'stranger'> {
    const { shape, earlier, cache } = this.options;
    if (basename(path) === BYTECODE) return 'ours';
    if (stats.isSymbolicLink()) {
      const link = readLink(place);
      const isListed = [shape, ...earlier].some(({ links }) => links.get(path) === link);
      const leadsThrough = link.split('/').includes(PRIVATE_FOLDER) && basename(link) === basename(path);
      return isListed || leadsThrough ? 'ours' : 'stranger';
    }
    const [file, versions] = [shape.files.get(path), earlier.flatMap(({ files }) => files.get(path) ?? [])];
    if (!stats.isFile() || (!file && versions.length === 0)) return 'stranger';
    const digest = cache.get(place, stats) ?? (await this.hash(place, stats));
    if (digest === file?.digest) {
      if ((Number(stats.mode) & 0o777) !== restoredMode(file.mode))
        chmodSync(onDisk(place), restoredMode(file.mode));
      return 'intact';
    }
    // A crash while a copy was being written leaves it empty.
    return stats.size === 0n || versions.some((each) => each.digest === digest) ? 'ours' : 'stranger';
  }

  /** The entries of one of the working tree's folders that a launch needs, and that have no copy. */
  private passedThrough(folder: string): PassedThrough[] {
    const { shape, workingTree, isReserved, covers } = this.options;
    const original = joinUnnormalised(workingTree, folder);
    const names = statIfPresent(original)?.isDirectory() && isReadable(original) ? namesIn(original) : [];
    return names.flatMap((name): PassedThrough[] => {
      const path = posix.join(folder, name);
      if (shape.has(path) || isReserved(path)) return [];
      const place = `${original}/${name}`;
      const own = statIfPresent(place, lstatSync);
      const isLink = own?.isSymbolicLink();
      const isFolder = (isLink && isReadable(place) ? statIfPresent(place) : own)?.isDirectory() === true;
      if (shape.uncopied.has(path)) return [{ path, isFolder, isCovered: true }];
      if (!isWorthShowing(name)) return [];
      // A link to a folder is matched against `ignore` as a file is.
      if (!covers(path, isFolder && !isLink)) return [{ path, isFolder, isCovered: false }];
      // Any other covered entry is newer than the frozen sources, and stays out of sight.
      return isFolder && this.holdsOnlyIgnored(path) ? [{ path, isFolder, isCovered: true }] : [];
    });
  }

  /** Whether a folder of the working tree has something to show, and no file that an input covers. */
  private holdsOnlyIgnored(root: string): boolean {
    const { workingTree, covers } = this.options;
    let hasIgnored = false;
    for (const folders = [root]; folders.length > 0;) {
      const folder = folders.pop() ?? root;
      if (!isReadable(joinUnnormalised(workingTree, folder))) return false;
      for (const name of namesIn(joinUnnormalised(workingTree, folder)).filter(isWorthShowing)) {
        const path = `${folder}/${name}`;
        const isFolder =
          statIfPresent(joinUnnormalised(workingTree, path), lstatSync)?.isDirectory() === true;
        if (!covers(path, isFolder)) hasIgnored = true;
        else if (isFolder) folders.push(path);
        else return false;
      }
    }
    return hasIgnored;
  }
}
