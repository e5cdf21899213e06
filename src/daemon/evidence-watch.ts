/** Notices a change to sealed evidence while the daemon is up, and has it recorded. */
import { watch } from 'chokidar';
import { auditTime, filter, interval, startWith, Subject, Subscription } from 'rxjs';
import { readTextIfPresent } from '../platform/durable-files.js';
import { PathIndex } from '../plan/layout.js';
import { pathIdentity } from '../platform/paths.js';
import { folderAnchorPath } from '../platform/run-folder.js';
import { sealedOutputs, type SealedOutput } from '../projections/evidence.js';
import { ownsItsFiles, type RunState } from '../projections/state.js';
import { forRun, type Context } from './context.js';
import { inspectOutput } from './integrity.js';
import { failureOf } from './log.js';

const SETTLE_MS = 250;
/** inotify watches are scarce. The newest runs get them, and a sweep by `stat` covers all the rest. */
const MOST_WATCHED_FILES = 4096;
const SWEEP_EVERY_MS = 10 * 60_000;
const RESHAPING = new Set(['stage.sealed', 'stage.reset', 'attempt.started', 'run.closed', 'run.moved']);

interface Sealed {
  readonly run: RunState;
  readonly output: SealedOutput;
}

export class EvidenceWatch {
  private readonly watcher = watch([], { ignoreInitial: true, followSymlinks: false });
  private readonly subscriptions = new Subscription();
  private readonly stirred = new Subject<void>();
  private readonly suspects = new Map<string, Sealed>();
  private watched = new Map<string, Sealed>();
  private index = new PathIndex<string>();
  private readonly fileCounts = new Map<string, number>();
  private inspecting = false;

  constructor(private readonly context: Context) {
    // Raw events also come for an edit that put the size and mtime back, which chokidar's own filter drops.
    this.watcher.on('raw', (_event, _name, details) =>
      this.suspect((details as { watchedPath: string }).watchedPath),
    );
    this.watcher.on('all', (_event, path) => this.suspect(path));
    this.watcher.on('error', (error) =>
      context.log('warning', `sealed evidence is now checked only by the sweep: ${String(error)}`),
    );
    const reshaped = context.ledger.committed.pipe(
      filter((events) => events.some(({ type }) => RESHAPING.has(type))),
    );
    const whenLedgerFails = (): void => this.subscriptions.unsubscribe();
    this.subscriptions.add(
      reshaped
        .pipe(startWith(null), auditTime(SETTLE_MS))
        .subscribe({ next: () => this.rewatch(), error: whenLedgerFails }),
    );
    this.subscriptions.add(
      this.stirred.pipe(auditTime(SETTLE_MS)).subscribe(() => void this.inspectSuspects()),
    );
    this.subscriptions.add(interval(SWEEP_EVERY_MS).subscribe(() => this.suspectAll(this.everything())));
  }

  async close(): Promise<void> {
    this.subscriptions.unsubscribe();
    this.suspects.clear();
    await this.watcher.close();
  }

  private everything(): [string, Sealed][] {
    const newestFirst = [...this.context.ledger.state.runs.values()]
      .filter(ownsItsFiles)
      .sort((a, b) => b.latestAt - a.latestAt);
    return newestFirst.flatMap((run) =>
      sealedOutputs(run).map((output): [string, Sealed] => [
        pathIdentity(output.path, run.folder),
        { run, output },
      ]),
    );
  }

  private filesIn({ kind, digest }: SealedOutput): number {
    if (kind === 'file') return 1;
    const count =
      this.fileCounts.get(digest) ??
      (JSON.parse(this.context.ledger.store.blobs.text(digest)) as unknown[]).length;
    this.fileCounts.set(digest, count);
    return count;
  }

  private rewatch(): void {
    try {
      let room = MOST_WATCHED_FILES;
      const fits = ({ output }: Sealed): boolean =>
        room > 0 && this.filesIn(output) <= room && (room -= this.filesIn(output)) >= 0;
      const wanted = new Map(this.everything().filter(([, sealed]) => fits(sealed)));
      const added = [...wanted].filter(
        ([path, { output }]) => this.watched.get(path)?.output.digest !== output.digest,
      );
      this.watcher.unwatch([...this.watched.keys()].filter((path) => !wanted.has(path)));
      this.watcher.add(added.map(([path]) => path));
      this.watched = wanted;
      this.index = new PathIndex();
      for (const path of wanted.keys()) this.index.add(path, path);
      // It may have changed between its seal and its watch.
      this.suspectAll(added);
    } catch (error) {
      this.context.log(
        'warning',
        `cannot watch sealed evidence: ${failureOf(error, this.context.log).message}`,
      );
    }
  }

  private suspect(changed: string): void {
    const path = this.index.overlapping(changed);
    const sealed = path === undefined ? undefined : this.watched.get(path);
    if (path !== undefined && sealed) this.suspectAll([[path, sealed]]);
  }

  private suspectAll(entries: readonly [string, Sealed][]): void {
    for (const [path, sealed] of entries) this.suspects.set(path, sealed);
    this.stirred.next();
  }

  private async inspectSuspects(): Promise<void> {
    if (this.inspecting) return;
    this.inspecting = true;
    for (const [path, { run, output }] of this.suspects) {
      this.suspects.delete(path);
      try {
        // A folder that was moved or deleted as a whole has not been altered.
        if (readTextIfPresent(folderAnchorPath(run))?.includes(run.id))
          await inspectOutput(forRun(this.context, run), output);
      } catch (error) {
        this.context.log('warning', `cannot check ${path}: ${failureOf(error, this.context.log).message}`);
      }
    }
    this.inspecting = false;
  }
}
