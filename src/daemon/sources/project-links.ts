/** Links a run's own folder to the parts of its project that have no copy. */
import { lstatSync, mkdirSync, rmSync, symlinkSync } from 'node:fs';
import { dirname, join, posix, relative } from 'node:path';
import { TritiumError } from '../../errors.js';
import { isEnvironment } from '../../plan/one-line/project.js';
import { makeFolder, readTextIfPresent, removeIfEmpty, writeDurably } from '../../platform/files/durable.js';
import { isReadable } from '../../platform/files/links.js';
import { displayPath, isUtf8Path, onDisk, readLink } from '../../platform/files/names.js';
import { contains, entryExists, namesIn, statIfPresent } from '../../platform/files/paths.js';
import { PRIVATE_FOLDER, PROJECT_LINK, RUNS_FOLDER } from '../../platform/run-folder.js';
import type { PassedThrough, Tree } from '../../sources/tree.js';

/** The most entries that are linked one by one for a run. Each link takes a block of the disk. */
const MAX_MIRRORED_ENTRIES = 50_000;

/** A one-line run mirrors any top folder up to this size, so that what it adds there is its own. A larger one is taken for data. */
const MAX_ENTRIES_OF_TOP_FOLDER = 10_000;

/** A launch gets the linked folders in one variable, and the kernel limits its size. */
const MAX_BYTES_OF_LINKED_FOLDERS = 64_000;

/** A folder of the project that is one link in a run's own folder, and passes for a real one there. */
export interface LinkedFolder {
  readonly path: string;
  readonly isFrozen: boolean;
}

const listPath = (folder: string): string => join(folder, PRIVATE_FOLDER, 'linked-folders.json');

/** Those of the last attempt in this folder, whichever run made it. */
export function readLinkedFolders(folder: string): LinkedFolder[] {
  return JSON.parse(readTextIfPresent(listPath(folder)) ?? '[]') as LinkedFolder[];
}

function isRealFolder(path: string): boolean {
  return statIfPresent(path, lstatSync)?.isDirectory() === true;
}

/** Removes the links that mirror a folder of the project, and the folders that held only those. */
export function removeMirror(folder: string): void {
  for (const name of isReadable(folder) ? namesIn(folder) : []) {
    const stats = statIfPresent(`${folder}/${name}`, lstatSync);
    if (stats?.isDirectory()) removeMirror(`${folder}/${name}`);
    else if (stats?.isSymbolicLink() && readLink(`${folder}/${name}`).includes(`${PROJECT_LINK}/`))
      rmSync(onDisk(`${folder}/${name}`));
  }
  removeIfEmpty(onDisk(folder));
}

export class ProjectLinks {
  private readonly linkedFolders: LinkedFolder[] = [];
  private readonly linkedBefore: LinkedFolder[];
  private bytesLeft = MAX_BYTES_OF_LINKED_FOLDERS;
  /** One link to the whole project would be a loop, on which tools that follow links hang. So each entry has its own here. */
  private readonly relay: string;
  private room = MAX_MIRRORED_ENTRIES;

  constructor(
    private readonly folder: string,
    private readonly project: string,
    private readonly tree: Tree,
    private readonly isOneLine: boolean,
  ) {
    this.linkedBefore = readLinkedFolders(folder);
    this.relay = join(folder, PROJECT_LINK, project);
    rmSync(join(folder, PROJECT_LINK), { recursive: true, force: true });
    makeFolder(this.relay);
  }

  /**
   * Makes an entry of the project reachable. `find`, `os.walk` and `rglob` pass over a link to a folder without a word,
   * so a folder among the sources is mirrored by real folders with a link for each file.
   */
  add({ path, isCovered }: PassedThrough, isAmongSources: boolean): void {
    const isWanted = isAmongSources || (this.isOneLine && !path.startsWith('.'));
    const isMirrored = isWanted && !contains(RUNS_FOLDER, path) && this.needsMirror(path, isCovered);
    const limit = Math.min(this.room, isAmongSources ? Infinity : MAX_ENTRIES_OF_TOP_FOLDER);
    const entries = isMirrored ? this.list(path, limit) : undefined;
    if (isMirrored && !entries && isCovered && isAmongSources) {
      throw new TritiumError(
        'input',
        `${displayPath(path)} has no stored copy, and over ${MAX_MIRRORED_ENTRIES} files, too many to link into the run's own folder; add it to the plan's \`ignore\`, and list it in \`inputs\` by itself, or have git ignore it`,
      );
    }
    makeFolder(dirname(join(this.relay, path)));
    this.link(join(this.relay, path), join(this.project, path));
    if (!entries && this.addLinkedFolder(path, isCovered)) return;
    // A one-line run may write over its data.
    const isFrozen = isCovered && !this.isOneLine;
    for (const each of entries ?? [{ path, isFolder: false }]) {
      const place = join(this.folder, each.path);
      if (entryExists(place)) continue;
      if (!each.isFolder) this.link(place, join(this.relay, each.path), { isFrozen });
      else
        mkdirSync(onDisk(place), {
          mode: Number(statIfPresent(join(this.project, each.path))?.mode) | 0o700,
        });
      this.tree.added(place);
    }
  }

  /**
   * Makes a folder of earlier results anew, without its files, since a script may expect it to exist. A subfolder with a
   * digit in its name, such as `checkpoint-500`, is itself a result.
   */
  addEmpty(path: string, isClaimed: (path: string) => boolean): void {
    if (isClaimed(path)) return;
    const [original, place] = [join(this.project, path), join(this.folder, path)];
    if (!statIfPresent(original)?.isDirectory() || !isReadable(original) || --this.room < 0) return;
    if (!entryExists(place)) mkdirSync(onDisk(place), { recursive: true });
    // The folders of runs are in runs/, this one's too.
    for (const name of isRealFolder(place) && !contains(RUNS_FOLDER, path) ? namesIn(original) : [])
      if (!/\d|^\./.test(name) && isRealFolder(join(original, name)))
        this.addEmpty(posix.join(path, name), isClaimed);
  }

  saveLinkedFolders(): void {
    const text = JSON.stringify(this.linkedFolders);
    if (text !== JSON.stringify(this.linkedBefore)) writeDurably(listPath(this.folder), text);
  }

  /** Links a folder so that it passes for a real one. Returns false if it must stay a plain link. */
  private addLinkedFolder(path: string, isFrozen: boolean): boolean {
    const isTaken =
      entryExists(join(this.folder, path)) && !this.linkedBefore.some((each) => each.path === path);
    const bytes = Buffer.byteLength(path) + 2;
    const fits = bytes <= this.bytesLeft && isUtf8Path(path) && !path.includes('\n');
    if (isTaken || !fits || !this.needsMirror(path, isFrozen)) return false;
    this.bytesLeft -= bytes;
    this.linkedFolders.push({ path, isFrozen });
    this.linkAround(path, isFrozen);
    return true;
  }

  /** Links a path or, where the run has files of its own in that folder, the project's other entries. */
  private linkAround(path: string, isFrozen: boolean): void {
    const [original, place] = [join(this.project, path), join(this.folder, path)];
    const isFolder = isRealFolder(original);
    if (!entryExists(place)) this.link(place, join(this.relay, path), { isFolder, isFrozen });
    else if (isFolder && isRealFolder(place) && isReadable(original))
      for (const name of namesIn(original)) this.linkAround(posix.join(path, name), isFrozen);
  }

  /** A link in the project stays a link. So does an ignored environment or git repository, which is no data. */
  private needsMirror(path: string, isCovered: boolean): boolean {
    const original = join(this.project, path);
    if (!isRealFolder(original) || !isReadable(original)) return false;
    return isCovered || !(isEnvironment(original) || entryExists(join(original, 'HEAD')));
  }

  /** Lists a folder of the project, parents first. Returns undefined if it has more entries than `limit`. */
  private list(root: string, limit: number): { path: string; isFolder: boolean }[] | undefined {
    const entries = [{ path: root, isFolder: true }];
    for (const { path, isFolder } of entries) {
      const names = isFolder ? namesIn(join(this.project, path)) : [];
      if (entries.length + names.length > limit) return undefined;
      for (const name of names) {
        const original = join(this.project, path, name);
        if (name === PRIVATE_FOLDER || name === '__pycache__') continue;
        entries.push({
          path: posix.join(path, name),
          isFolder: isRealFolder(original) && isReadable(original),
        });
      }
    }
    this.room -= entries.length;
    return entries;
  }

  /** The marks in the link's text change nothing for the kernel. native/os/project_links.cc reads them. */
  private link(place: string, target: string, { isFolder = false, isFrozen = false } = {}): void {
    const text = relative(dirname(place), target);
    const marked = isFrozen ? `./${text}` : text;
    symlinkSync(onDisk(isFolder ? `${marked}/` : marked), onDisk(place));
    this.tree.added(place);
  }
}
