/**
 * Watches what one launch reads: its inputs, and the outputs of the stages before it. Stamps show every change,
 * even one made from another machine or with no daemon running. inotify events tell which changed stamps were harmless.
 */
import { existsSync } from 'node:fs';
import { basename, dirname, posix } from 'node:path';
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import { expectedFailure } from '../../errors.js';
import type { FrozenStage } from '../../events/frozen-plan.js';
import { deliverFileEvents, watchFile, type FileEvent } from '../../platform/files/inotify.js';
import { decodeName, onDisk } from '../../platform/files/names.js';
import { contains, joinUnnormalised } from '../../platform/files/paths.js';
import { entryPath, walk, type Entry, type WalkOptions } from '../../platform/files/walk.js';
import { upstreamOf } from '../../projections/run/ancestry.js';
import { MAX_CHANGED_PATHS } from '../../projections/run/doubt.js';
import { sealedOutputs } from '../../projections/run/evidence.js';
import type { Launch } from '../../projections/run/state.js';
import type { RunContext } from '../context.js';
import { viewPath, type SourceView } from './checks.js';
import { isHarmless, isSameStamp, stamped, type Stamped } from './stamps.js';

const ENTRIES_BETWEEN_YIELDS = 256;
/** Only a file's own watch reports writes through its hard links. Beyond this many, only folders are watched. */
const MAX_WATCHED_FILES = 2048;

interface Root {
  /** Relative to the run's folder. */
  readonly path: string;
  readonly absolute: string;
  readonly options: WalkOptions;
  /** A stage may keep a lock or a journal beside a sealed file. The digests show any that is left at the end. */
  readonly allowsTemporaryFiles: boolean;
}

function watchedRoots(
  { run, plan, scanner }: RunContext,
  views: readonly SourceView[],
  stage: FrozenStage,
): Root[] {
  return [
    ...views.flatMap((view) =>
      stage.inputs.map((path) => ({
        path: viewPath(view, path),
        absolute: view.scanner.rootOf('input', path),
        options: view.scanner.walkOptions('input', path),
        allowsTemporaryFiles: false,
      })),
    ),
    ...sealedOutputs(run, upstreamOf(plan, stage)).map(({ path }) => ({
      path,
      absolute: scanner.rootOf('output', path),
      options: scanner.walkOptions('output', path),
      allowsTemporaryFiles: true,
    })),
  ];
}

export class LaunchInputs {
  /** The latest stamp of each path. */
  private readonly stamps = new Map<string, Stamped>();
  /** The stamps that have changed since the launch started. */
  private readonly touched = new Map<string, Stamped>();
  private readonly unwatch: (() => void)[] = [];
  private readonly roots: Root[];
  /** The paths that have been written, made, removed or renamed, and how many the last comparison returned. */
  private readonly written = new Set<string>();
  private reported = 0;
  /** The paths with other inotify events since the last comparison began. */
  private notified = new Set<string>();
  /** Whether no inotify event was missed since then. */
  private hasAllEvents = false;
  private isWatching = false;

  private constructor(
    private readonly context: RunContext,
    views: readonly SourceView[],
    stage: FrozenStage,
  ) {
    this.roots = watchedRoots(context, views, stage);
  }

  /** Stamps the inputs of a launch that is about to start. */
  static async stamp(
    context: RunContext,
    views: readonly SourceView[],
    stage: FrozenStage,
  ): Promise<LaunchInputs> {
    const inputs = new LaunchInputs(context, views, stage);
    try {
      for (const root of inputs.roots) await inputs.scan(root, (each) => inputs.stamps.set(each[0], each));
    } catch (error) {
      inputs.close();
      throw error;
    }
    inputs.isWatching = inputs.hasAllEvents = true;
    return inputs;
  }

  /** Loads the stored stamps of a launch that an earlier daemon started. */
  static adopt(
    context: RunContext,
    views: readonly SourceView[],
    stage: FrozenStage,
    { stamps, touched }: Launch,
  ): LaunchInputs {
    const inputs = new LaunchInputs(context, views, stage);
    const stored = (blob: string | null): Stamped[] =>
      blob === null ? [] : (JSON.parse(context.ledger.store.blobs.text(blob)) as Stamped[]);
    for (const each of stored(touched)) inputs.touched.set(each[0], each);
    for (const each of [...stored(stamps), ...inputs.touched.values()]) inputs.stamps.set(each[0], each);
    return inputs;
  }

  /** The blob of all the stamps, or null if there are none. */
  storeStamps(): string | null {
    return this.store(this.stamps);
  }

  /** Stores every stamp as touched, which replaces those with which the launch was submitted. */
  replaceStored(): string | null {
    for (const [path, each] of this.stamps) this.touched.set(path, each);
    return this.storeTouched();
  }

  storeTouched(): string | null {
    return this.store(this.touched);
  }

  /** Whether inotify has reported a write to a new path since the last comparison. Reads nothing from disk. */
  get wasWritten(): boolean {
    deliverFileEvents();
    return this.written.size > this.reported;
  }

  /** Returns the paths changed since the launch began, and whether any other stamp has just changed harmlessly. */
  async compare(): Promise<{ changed: string[]; wasTouched: boolean }> {
    deliverFileEvents();
    const [notifiedBefore, hasAllEvents] = [this.notified, this.hasAllEvents];
    [this.notified, this.hasAllEvents] = [new Set(), true];
    const moved: { root: Root; now: Stamped }[] = [];
    const seen = new Set<string>();
    // A root that the stored stamps lack cannot be compared.
    const roots = this.roots.filter(({ path }) => this.stamps.has(posix.join(path)));
    for (const root of roots) {
      await this.scan(root, (now) => {
        const before = this.stamps.get(now[0]);
        seen.add(now[0]);
        if (before ? !isSameStamp(before, now) : !root.allowsTemporaryFiles) moved.push({ root, now });
      }).catch((error: unknown) => {
        if (expectedFailure(error)?.kind !== 'input') throw error;
        this.noteWritten(root.path);
      });
    }
    this.isWatching = true;
    // These events count for the next comparison too, since this scan may have come before their change.
    deliverFileEvents();
    const changed = moved.filter(({ root, now }) => {
      const before = this.stamps.get(now[0]);
      const onlyHarmless =
        hasAllEvents && this.hasAllEvents && (notifiedBefore.has(now[0]) || this.notified.has(now[0]));
      const allowsTemporaryFiles = root.allowsTemporaryFiles || this.context.plan.ignore.length > 0;
      return !before || !isHarmless(before, now, { onlyHarmless, allowsTemporaryFiles });
    });
    const changedPaths = new Set(changed.map(({ now }) => now[0]));
    for (const { now } of moved.filter((each) => !changedPaths.has(each.now[0])))
      for (const map of [this.stamps, this.touched]) map.set(now[0], now);
    for (const path of this.stamps.keys())
      if (!seen.has(path) && !existsSync(onDisk(this.absolute(path)))) this.noteWritten(path);
    // A file that was replaced changes its folder too, and the file is the better name. Files come after their folders.
    for (const path of [...changedPaths].reverse()) {
      if (![...this.written].some((named) => path === '.' || contains(path, named))) this.noteWritten(path);
    }
    this.reported = this.written.size;
    return { changed: [...this.written], wasTouched: moved.length > changed.length };
  }

  close(): void {
    for (const end of this.unwatch.splice(0)) end();
  }

  private noteWritten(path: string): void {
    if (this.written.size < MAX_CHANGED_PATHS) this.written.add(path);
  }

  private store(stamps: ReadonlyMap<string, Stamped>): string | null {
    return stamps.size > 0 ? this.context.ledger.store.blobs.put(JSON.stringify([...stamps.values()])) : null;
  }

  private absolute(path: string): string {
    const root =
      this.roots.find((each) => contains(posix.join(each.path), path)) ??
      this.roots.find((each) => each.path === '.');
    if (!root) return joinUnnormalised(this.context.run.folder, path);
    return entryPath(root.absolute, posix.relative(root.path, path), root.options);
  }

  /** The first scan also sets the watches. */
  private async scan(root: Root, onStamp: (each: Stamped) => void): Promise<void> {
    let count = 0;
    for (const entry of walk(root.absolute, root.options)) {
      const path = posix.join(root.path, entry.path);
      if (!this.isWatching) this.watch(root, entry, path);
      onStamp(stamped(path, entry));
      if (++count % ENTRIES_BETWEEN_YIELDS === 0) await yieldToLoop();
    }
  }

  private watch(root: Root, entry: Entry, path: string): void {
    const listen = (at: string, what: 'all' | 'entries', onEvent: (event: FileEvent) => void): boolean => {
      const end = watchFile(Buffer.from(onDisk(at)), what, (event) =>
        event.kind === 'overflow' ? (this.hasAllEvents = false) : onEvent(event),
      );
      return end !== undefined && this.unwatch.push(end) > 0;
    };
    const absolute = entryPath(root.absolute, entry.path, root.options);
    if (entry.path === '') {
      listen(dirname(absolute), 'entries', ({ kind, name }) => {
        if (kind === 'entry' && decodeName(name) === basename(absolute)) this.noteWritten(path);
      });
    }
    if (entry.kind === 'link' || (entry.kind === 'file' && this.unwatch.length >= MAX_WATCHED_FILES)) return;
    listen(absolute, 'all', (event) => {
      if (event.name.length > 0) return this.onChildEvent(root, entry, path, event);
      // Renaming another hard link is harmless. The folder's watch reports this name, unless a link leads here.
      const isMoved = event.kind === 'renamed' && (entry.kind === 'folder' || entry.linkStats !== undefined);
      if (event.kind === 'write' || isMoved) this.noteWritten(path);
      else this.notified.add(path);
    });
  }

  private onChildEvent(root: Root, folder: Entry, folderPath: string, event: FileEvent): void {
    const name = decodeName(event.name);
    const path = posix.join(folderPath, name);
    const inside = `${posix.join(folder.path, name)}${event.isFolder ? '/' : ''}`;
    const at = (entry: string): string => entryPath(root.absolute, entry, root.options);
    // A write to a file that has a copy mounted over it does not reach the launch.
    if (
      event.kind !== 'entry' &&
      root.options.locate &&
      at(posix.join(folder.path, name)) !== `${at(folder.path)}/${name}`
    )
      return;
    const counts = this.stamps.has(path) || !(root.allowsTemporaryFiles || root.options.ignores?.(inside));
    if (counts && event.kind !== 'metadata') this.noteWritten(path);
    else if (counts) this.notified.add(path);
    else if (event.kind === 'entry') this.notified.add(folderPath);
  }
}
