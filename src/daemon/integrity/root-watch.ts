/**
 * Watches one input or sealed output. Stamps show every change, even one made from another machine or with no daemon
 * running. inotify events tell which changed stamps were harmless.
 */
import { existsSync } from 'node:fs';
import { basename, dirname, posix } from 'node:path';
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import { expectedFailure } from '../../errors.js';
import { deliverFileEvents, watchFile, type FileEvent } from '../../platform/files/inotify.js';
import { decodeName, onDisk } from '../../platform/files/names.js';
import { contains } from '../../platform/files/paths.js';
import { entryPath, walk, type Entry, type WalkOptions } from '../../platform/files/walk.js';
import { KnownTree } from '../../platform/hashing/known-tree.js';
import { PathMap } from '../../platform/packed.js';
import { MAX_CHANGED_PATHS } from '../../projections/run/doubt.js';
import { isHarmless, isSameStamp, stamped, type Stamped } from './stamps.js';

const ENTRIES_BETWEEN_YIELDS = 256;
/** An input with this many entries is worth remembering, in place of walking it at each check. */
const MANY_ENTRIES = 64;

export interface Root {
  /** Normalised, and relative to the run's folder unless absolute. */
  readonly path: string;
  readonly absolute: string;
  readonly options: WalkOptions;
  /** A stage may keep a lock or a journal beside a sealed output. The digests show any that is left at the end. */
  readonly isOutput: boolean;
  readonly hasIgnorePatterns: boolean;
  /** Whether a change at a path is the launch's own, and does not count. */
  readonly isOwnWrite?: (path: string) => boolean;
}

export class RootWatch {
  /** The latest stamp of each path. */
  readonly stamps = new PathMap<Stamped>();
  /** The stamps that have changed since the first scan. */
  readonly touched = new Map<string, Stamped>();
  /** The paths that have been written, made, removed or renamed. */
  readonly written = new Set<string>();
  private readonly unwatch: (() => void)[] = [];
  /** The paths with other inotify events since the last comparison began. */
  private notified = new Set<string>();
  /** Whether no inotify event was missed since then. */
  private hasAllEvents = false;
  private isWatching = false;
  private tree: KnownTree | undefined;
  /** The wall time at which the last scan began. */
  private scannedAt = 0;
  private verifiedTree: KnownTree | undefined;

  constructor(readonly root: Root) {}

  get watchCount(): number {
    return this.unwatch.length;
  }

  get isLarge(): boolean {
    return !this.root.isOutput && this.stamps.size >= MANY_ENTRIES;
  }

  /** Whether the last scan found the very files that had the frozen digests, so that hashing would tell nothing new. */
  get isVerified(): boolean {
    return this.tree !== undefined && this.tree === this.verifiedTree && this.written.size === 0;
  }

  /** Notes that the digests matched after the last scan. A file that had only just been written may still change unseen. */
  markVerified(): void {
    if (this.tree && this.scannedAt > this.tree.settledAfter) this.verifiedTree = this.tree;
  }

  /** Takes the first stamps. Once it has `maxWatches` watches, only folders get one. */
  async stamp(maxWatches: number): Promise<void> {
    await this.scan(maxWatches, (each) => this.stamps.set(each[0], each));
    this.isWatching = this.hasAllEvents = true;
  }

  /** Takes a stamp that an earlier daemon stored, if it is of this root. */
  adopt(stamp: Stamped, { isTouched }: { isTouched: boolean }): void {
    const [{ path: root }, [path]] = [this.root, stamp];
    if (!(root === '.' ? !posix.isAbsolute(path) && !contains('..', path) : contains(root, path))) return;
    this.stamps.set(path, stamp);
    if (isTouched) this.touched.set(path, stamp);
  }

  /** Adds to `written` what has changed, and returns whether any other stamp has just changed harmlessly. */
  async compare(maxWatches: number): Promise<boolean> {
    const { root } = this;
    // A root that the stored stamps lack cannot be compared.
    if (!this.stamps.has(root.path)) return false;
    deliverFileEvents();
    const [notifiedBefore, hadAllEvents] = [this.notified, this.hasAllEvents];
    [this.notified, this.hasAllEvents] = [new Set(), true];
    const moved: Stamped[] = [];
    const seen = new PathMap<true>();
    const hasSameEntries = await this.scan(maxWatches, (now) => {
      const before = this.stamps.get(now[0]);
      seen.set(now[0], true);
      if (before ? !isSameStamp(before, now) : !root.isOutput) moved.push(now);
    }).catch((error: unknown) => {
      if (expectedFailure(error)?.kind !== 'input') throw error;
      this.noteWritten(root.path);
    });
    this.isWatching = true;
    // These events count for the next comparison too, since this scan may have come before their change.
    deliverFileEvents();
    const isComplete = [hadAllEvents, this.hasAllEvents].every(Boolean);
    const changed: string[] = [];
    for (const now of moved) {
      const [path] = now;
      const before = this.stamps.get(path);
      const onlyHarmless = isComplete && (notifiedBefore.has(path) || this.notified.has(path));
      const allowsTemporaryFiles = root.isOutput || root.hasIgnorePatterns;
      if (!before || !isHarmless(before, now, { onlyHarmless, allowsTemporaryFiles })) changed.push(path);
      else for (const map of [this.stamps, this.touched]) map.set(path, now);
    }
    for (const [path] of hasSameEntries ? [] : this.stamps) {
      if (!seen.has(path) && !existsSync(onDisk(this.locate(posix.relative(root.path, path)))))
        this.noteWritten(path);
    }
    // A file that was replaced changes its folder too, and the file is the better name. Files come after their folders.
    for (const path of changed.toReversed()) {
      if (![...this.written].some((named) => path === '.' || contains(path, named))) this.noteWritten(path);
    }
    return moved.length > changed.length;
  }

  close(): void {
    for (const end of this.unwatch.splice(0)) end();
  }

  private noteWritten(path: string): void {
    if (this.written.size < MAX_CHANGED_PATHS && !this.root.isOwnWrite?.(path)) this.written.add(path);
  }

  private locate(entry: string): string {
    return entryPath(this.root.absolute, entry, this.root.options);
  }

  /**
   * Reports every stamp, or returns true after reporting only those that may differ from the last scan's.
   * The first scan also sets the watches.
   */
  private async scan(maxWatches: number, onStamp: (each: Stamped) => void): Promise<boolean> {
    const { root, tree } = this;
    const walkedAt = (this.scannedAt = Date.now());
    // A scan that fails must leave no tree behind.
    this.tree = undefined;
    const folders = await tree?.revalidate();
    if (folders) {
      for (const entry of folders) onStamp(stamped(posix.join(root.path, entry.path), entry));
      this.tree = tree;
      return true;
    }
    const fresh = root.isOutput ? undefined : new KnownTree(root.absolute, root.options, walkedAt);
    const ignored: string[] = [];
    let count = 0;
    const onSkip: WalkOptions['onSkip'] = (path) => ignored.push(path);
    for (const entry of walk(root.absolute, { ...root.options, onSkip })) {
      const path = posix.join(root.path, entry.path);
      if (!this.isWatching) this.watch(entry, path, maxWatches);
      onStamp(stamped(path, entry));
      fresh?.add(entry);
      if (++count % ENTRIES_BETWEEN_YIELDS === 0) await yieldToLoop();
    }
    if (count >= MANY_ENTRIES) this.tree = fresh?.finish(ignored);
    return false;
  }

  private watch(entry: Entry, path: string, maxWatches: number): void {
    const listen = (at: string, what: 'all' | 'entries', onEvent: (event: FileEvent) => void): void => {
      const end = watchFile(Buffer.from(onDisk(at)), what, (event) =>
        event.kind === 'overflow' ? (this.hasAllEvents = false) : onEvent(event),
      );
      if (end) this.unwatch.push(end);
    };
    const absolute = this.locate(entry.path);
    if (entry.path === '') {
      listen(dirname(absolute), 'entries', ({ kind, name }) => {
        if (kind === 'entry' && decodeName(name) === basename(absolute)) this.noteWritten(path);
      });
    }
    if (entry.kind === 'link' || (entry.kind === 'file' && this.unwatch.length >= maxWatches)) return;
    listen(absolute, 'all', (event) => {
      if (event.name.length > 0) return this.onChildEvent(entry, path, event);
      // Renaming another hard link is harmless. The folder's watch reports this name, unless a link leads here.
      const isMoved = event.kind === 'renamed' && (entry.kind === 'folder' || entry.linkStats !== undefined);
      if (event.kind === 'write' || isMoved) this.noteWritten(path);
      else this.notified.add(path);
    });
  }

  private onChildEvent(folder: Entry, folderPath: string, event: FileEvent): void {
    const { options, isOutput } = this.root;
    const name = decodeName(event.name);
    const [path, entry] = [posix.join(folderPath, name), posix.join(folder.path, name)];
    // A write to a file that has a copy mounted over it does not reach the launch.
    if (
      event.kind !== 'entry' &&
      options.locate &&
      this.locate(entry) !== `${this.locate(folder.path)}/${name}`
    )
      return;
    const counts =
      this.stamps.has(path) || !(isOutput || options.ignores?.(`${entry}${event.isFolder ? '/' : ''}`));
    if (counts && event.kind !== 'metadata') this.noteWritten(path);
    else if (counts) this.notified.add(path);
    else if (event.kind === 'entry') this.notified.add(folderPath);
  }
}
