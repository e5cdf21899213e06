/** Finds event files in trees that may hold millions of other files, at a bounded cost for each poll. It follows no link. */
import { lstatSync, readdirSync } from 'node:fs';
import { basename, join } from 'node:path';

/** A poll looks at this many folders. Listing one counts as a look for every few of its entries. */
const LOOKS_PER_POLL = 400;
const ENTRIES_PER_LOOK = 10;
/** A folder is listed again at most once in this many polls for each of its entries. */
const POLLS_PER_ENTRY = 1 / 2000;
/** An event holds its file's path, and must stay small. */
const MAX_PATH_LENGTH = 1000;
const SKIPPED = new Set(['.git', '.tritium', '__pycache__', 'node_modules', 'site-packages']);

interface Folder {
  readonly path: string;
  /** Its change time when it was last listed. */
  changed?: number;
  /** Two changes may get one time, so a folder is listed once more after each. */
  isSettled?: boolean;
  notBeforePoll?: number;
}

/** TensorBoard's own rule. A profiler leaves an empty marker with such a name. */
const isEventFile = (name: string): boolean => name.includes('tfevents') && !name.endsWith('.profile-empty');

export class EventFileSearch {
  /** Relative to the run's folder, like the roots. */
  readonly found = new Set<string>();
  private readonly folders = new Map<string, Folder>();
  /** The folders that this round has yet to look at. A new one goes to the end, from which they are taken. */
  private round: Folder[] = [];
  private polls = 0;
  private isFinal = false;

  constructor(
    private readonly base: string,
    private readonly roots: readonly string[],
    private readonly excluded: ReadonlySet<string>,
  ) {}

  /** Continues the round, or starts another. Returns whether the round is complete. */
  poll(): boolean {
    this.polls++;
    if (this.round.length === 0) this.round = [...this.folders.values()].reverse();
    let looks = 0;
    // A round of a large tree takes many polls, and a new writer most often appears near a root.
    if (!this.isFinal) for (const root of this.roots) looks += this.look(this.folderAt(root));
    for (let folder; looks < LOOKS_PER_POLL && (folder = this.round.pop());) looks += this.look(folder);
    return this.round.length === 0;
  }

  /** Starts a round that trusts no earlier listing. */
  beginFinalRound(): void {
    this.isFinal = true;
    this.folders.clear();
    this.round = this.roots.map((root) => this.folderAt(root));
  }

  private folderAt(path: string): Folder {
    const folder = this.folders.get(path) ?? { path };
    this.folders.set(path, folder);
    return folder;
  }

  /** Lists the folder if it has changed, and returns the cost in looks. */
  private look(folder: Folder): number {
    if (this.polls < (folder.notBeforePoll ?? 0)) return 0;
    const { path } = folder;
    try {
      const stats = lstatSync(join(this.base, path), { throwIfNoEntry: false });
      if (!stats?.isDirectory()) {
        this.folders.delete(path);
        if (stats?.isFile() && isEventFile(basename(path))) this.found.add(path);
        return 1;
      }
      const isUnchanged = stats.ctimeMs === folder.changed;
      if (isUnchanged && folder.isSettled) return 1;
      const entries = readdirSync(join(this.base, path), { withFileTypes: true });
      const notBeforePoll = this.polls + Math.ceil(entries.length * POLLS_PER_ENTRY);
      Object.assign(folder, { changed: stats.ctimeMs, isSettled: isUnchanged, notBeforePoll });
      for (const entry of entries) {
        if (entry.isDirectory()) this.addFolder(join(path, entry.name));
        else if (isEventFile(entry.name) && entry.isFile()) this.found.add(join(path, entry.name));
      }
      return 1 + entries.length / ENTRIES_PER_LOOK;
    } catch (error) {
      // The stage may remove or lock its folders at any moment.
      if (error instanceof Error && 'errno' in error) return 1;
      throw error;
    }
  }

  private addFolder(path: string): void {
    if (this.folders.has(path) || SKIPPED.has(basename(path)) || this.excluded.has(path)) return;
    if (path.length <= MAX_PATH_LENGTH) this.round.push(this.folderAt(path));
  }
}
