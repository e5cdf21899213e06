/** Watches sealed outputs while the daemon runs, and records any change to them. */
import { watch } from 'chokidar';
import { auditTime, filter, interval, startWith, Subject, Subscription } from 'rxjs';
import { PathIndex } from '../../plan/layout.js';
import { readTextIfPresent } from '../../platform/files/durable.js';
import { pathsBehind } from '../../platform/files/links.js';
import { isUtf8Path } from '../../platform/files/names.js';
import { overlap, pathIdentity } from '../../platform/files/paths.js';
import { folderAnchorPath } from '../../platform/run-folder.js';
import { sealedOutputs, type SealedOutput } from '../../projections/run/evidence.js';
import { isCovered, type ListedFile } from '../../projections/run/listings.js';
import { ownsItsFiles, type RunState } from '../../projections/run/state.js';
import { forRun, type Context } from '../context.js';
import { toFailure } from '../log.js';
import { inspectOutput } from './checks.js';

const SETTLE_MS = 250;
/** inotify watches are scarce. The newest runs get them, and a sweep by `stat` covers all the rest. */
const MAX_WATCHED_FILES = 4096;
const SWEEP_EVERY_MS = 10 * 60_000;
const REWATCH_EVENTS = new Set([
  'stage.sealed',
  'stage.reused',
  'stage.reset',
  'stage.kept',
  'stage.restored',
  'attempt.started',
  'run.closed',
  'run.moved',
]);

interface RunOutput {
  readonly run: RunState;
  readonly output: SealedOutput;
}

/** The part of a folder's listing that is cached in memory. */
interface ListingSummary {
  readonly files: number;
  readonly coveredLinks: readonly ListedFile[];
}

export class EvidenceWatch {
  private readonly watcher = watch([], { ignoreInitial: true, followSymlinks: false });
  private readonly subscriptions = new Subscription();
  private readonly suspected = new Subject<void>();
  private readonly suspects = new Map<string, RunOutput>();
  private watched = new Map<string, RunOutput>();
  private index = new PathIndex<string>();
  /** Where the links in watched folders lead, with the folders that depend on each target. */
  private targets = new Map<string, string[]>();
  private readonly summaries = new Map<string, ListingSummary>();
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
    const rewatches = context.ledger.committed.pipe(
      filter((events) => events.some(({ type }) => REWATCH_EVENTS.has(type))),
    );
    const whenLedgerFails = (): void => this.subscriptions.unsubscribe();
    this.subscriptions.add(
      rewatches
        .pipe(startWith(null), auditTime(SETTLE_MS))
        .subscribe({ next: () => this.rewatch(), error: whenLedgerFails }),
    );
    this.subscriptions.add(
      this.suspected.pipe(auditTime(SETTLE_MS)).subscribe(() => void this.inspectSuspects()),
    );
    this.subscriptions.add(
      interval(SWEEP_EVERY_MS).subscribe(() => this.suspectAll(this.allSealedOutputs())),
    );
  }

  async close(): Promise<void> {
    this.subscriptions.unsubscribe();
    this.suspects.clear();
    await this.watcher.close();
  }

  private allSealedOutputs(): [string, RunOutput][] {
    const newestFirst = [...this.context.ledger.state.runs.values()]
      .filter(ownsItsFiles)
      .sort((a, b) => b.latestAt - a.latestAt);
    return newestFirst.flatMap((run) =>
      sealedOutputs(run).map((output): [string, RunOutput] => [
        pathIdentity(output.path, run.folder),
        { run, output },
      ]),
    );
  }

  private summarize({ kind, digest }: SealedOutput): ListingSummary {
    if (kind === 'file') return { files: 1, coveredLinks: [] };
    let summary = this.summaries.get(digest);
    if (!summary) {
      const listing = JSON.parse(this.context.ledger.store.blobs.text(digest)) as ListedFile[];
      const coveredLinks = listing.filter((file) => file.link !== undefined && isCovered(file));
      this.summaries.set(digest, (summary = { files: listing.length, coveredLinks }));
    }
    return summary;
  }

  private linkTargets(watched: ReadonlyMap<string, RunOutput>): Map<string, string[]> {
    const targets = new Map<string, string[]>();
    for (const [folder, { output }] of watched) {
      for (const { path, link = '' } of this.summarize(output).coveredLinks) {
        // chokidar takes only UTF-8 names. The sweep covers the others.
        for (const place of pathsBehind(`${folder}/${path}`, link).filter(isUtf8Path))
          targets.set(place, [...(targets.get(place) ?? []), folder]);
      }
    }
    return targets;
  }

  private rewatch(): void {
    try {
      let room = MAX_WATCHED_FILES;
      const fits = ({ output }: RunOutput): boolean =>
        room > 0 && this.summarize(output).files <= room && (room -= this.summarize(output).files) >= 0;
      const wanted = new Map(this.allSealedOutputs().filter(([, sealed]) => fits(sealed)));
      const added = [...wanted].filter(
        ([path, { output }]) => this.watched.get(path)?.output.digest !== output.digest,
      );
      const targets = this.linkTargets(wanted);
      const before = [...this.watched.keys(), ...this.targets.keys()];
      // Unwatching a path also disables the watches above and below it.
      const kept = new PathIndex<true>();
      for (const path of [...wanted.keys(), ...targets.keys()]) kept.add(path, true);
      this.watcher.unwatch(before.filter((path) => !kept.overlapping(path)));
      const newTargets = [...targets.keys()].filter((place) => !this.targets.has(place));
      this.watcher.add([...added.map(([path]) => path), ...newTargets]);
      this.watched = wanted;
      this.targets = targets;
      this.index = new PathIndex();
      for (const path of wanted.keys()) this.index.add(path, path);
      // An output may have changed between its seal and the start of its watch.
      this.suspectAll(added);
    } catch (error) {
      this.context.log(
        'warning',
        `cannot watch sealed evidence: ${toFailure(error, this.context.log).message}`,
      );
    }
  }

  private suspect(changed: string): void {
    const linking = [...this.targets].flatMap(([place, folders]) => (overlap(place, changed) ? folders : []));
    for (const path of [this.index.overlapping(changed), ...linking]) {
      const sealed = path === undefined ? undefined : this.watched.get(path);
      if (path !== undefined && sealed) this.suspectAll([[path, sealed]]);
    }
  }

  private suspectAll(entries: readonly [string, RunOutput][]): void {
    for (const [path, sealed] of entries) this.suspects.set(path, sealed);
    this.suspected.next();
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
        this.context.log('warning', `cannot check ${path}: ${toFailure(error, this.context.log).message}`);
      }
    }
    this.inspecting = false;
  }
}
