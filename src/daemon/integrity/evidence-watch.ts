/** Watches sealed outputs while the daemon runs, and records any change to them. */
import { dirname } from 'node:path';
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import { watch, type FSWatcher } from 'chokidar';
import { auditTime, filter, interval, Subject, Subscription, tap, timer } from 'rxjs';
import type { Evidence } from '../../events/values.js';
import { readTextIfPresent } from '../../platform/files/durable.js';
import { pathsBehind } from '../../platform/files/links.js';
import { isUtf8Path } from '../../platform/files/names.js';
import { joinUnnormalised, pathIdentity } from '../../platform/files/paths.js';
import { folderAnchorPath } from '../../platform/run-folder.js';
import { sealedOutputs, type SealedOutput } from '../../projections/run/evidence.js';
import { isCovered, type ListedFile } from '../../projections/run/listings.js';
import { ownsItsFiles, type RunState } from '../../projections/run/state.js';
import { forRun, type Context } from '../context.js';
import { toFailure } from '../log.js';
import { inspectOutput } from './checks.js';
import { CrowdedFolders } from './crowded-folders.js';
import { WatchedPlaces } from './watched-places.js';

const SETTLE_MS = 250;
/** inotify watches are scarce. The newest runs get them, and a sweep by `stat` covers all the rest. */
const MAX_WATCHED_FILES = 4096;
/** chokidar tests each event against every path that it ever unwatched, so one watcher is given only this many outputs. */
const OUTPUTS_PER_WATCHER = 256;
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
const NEWEST_SEALED = ['sealedAt', { prefix: '' }] as const;

/** It names its run by `createdSeq`, so that no finished run stays in memory. */
interface RunOutput {
  readonly run: number;
  readonly output: SealedOutput;
}

interface Batch {
  readonly watcher: FSWatcher;
  /** How many outputs it has been given, and how many of them it still watches. */
  given: number;
  watching: number;
}

interface Candidate extends RunOutput {
  readonly files: number;
  readonly coveredLinks: readonly ListedFile[];
  /** Set while it is watched. The places are its own path, and where its links lead. */
  watch?: { readonly batch: Batch; readonly places: readonly string[] };
}

interface WatchedRun {
  readonly latestAt: number;
  /** By folder, path and digest. */
  readonly candidates: ReadonlyMap<string, Candidate>;
}

/** Every seal brings a pass over the run's outputs, which for thousands must not build each one's key again. */
const keys = new WeakMap<Evidence, { readonly folder: string; readonly key: string }>();

function keyOf(folder: string, stage: string, output: Evidence): string {
  let known = keys.get(output);
  if (known?.folder !== folder)
    keys.set(output, (known = { folder, key: `${folder} ${stage} ${output.path} ${output.digest}` }));
  return known.key;
}

export class EvidenceWatch {
  private readonly batches = new Set<Batch>();
  private readonly subscriptions = new Subscription();
  private readonly suspected = new Subject<void>();
  private readonly suspects = new Set<RunOutput>();
  private readonly changedRuns = new Set<string>();
  private readonly runs = new Map<number, WatchedRun>();
  private readonly places = new WatchedPlaces<Candidate>();
  private readonly crowded = new CrowdedFolders((path) => this.suspect(this.places.near(path)));
  private room = MAX_WATCHED_FILES;
  private inspecting = false;
  private sweeping = false;

  constructor(private readonly context: Context) {
    const rewatches = context.ledger.committed.pipe(
      tap((events) => {
        for (const { type, run } of events)
          if (run !== null && REWATCH_EVENTS.has(type)) this.changedRuns.add(run);
      }),
      filter(() => this.changedRuns.size > 0),
      auditTime(SETTLE_MS),
    );
    const whenLedgerFails = (): void => this.subscriptions.unsubscribe();
    this.subscriptions.add(rewatches.subscribe({ next: () => this.rewatch(), error: whenLedgerFails }));
    this.subscriptions.add(timer(SETTLE_MS).subscribe(() => void this.watchNewest()));
    this.subscriptions.add(
      this.suspected.pipe(auditTime(SETTLE_MS)).subscribe(() => void this.inspectSuspects()),
    );
    this.subscriptions.add(interval(SWEEP_EVERY_MS).subscribe(() => void this.sweep()));
  }

  async close(): Promise<void> {
    this.subscriptions.unsubscribe();
    this.suspects.clear();
    this.crowded.close();
    await Promise.all([...this.batches].map(({ watcher }) => watcher.close()));
  }

  private warn(what: string, error: unknown): void {
    this.context.log('warning', `cannot ${what}: ${toFailure(error, this.context.log).message}`);
  }

  private batchWithRoom(): Batch {
    const last = [...this.batches].at(-1);
    if (last && last.given < OUTPUTS_PER_WATCHER) return last;
    const watcher = watch([], { ignoreInitial: true, followSymlinks: false });
    // Raw events also come for an edit that put the size and mtime back, which chokidar's own filter drops.
    watcher.on('raw', (_event, _name, details) =>
      this.suspect(this.places.near((details as { watchedPath: string }).watchedPath)),
    );
    watcher.on('all', (_event, path) => this.suspect(this.places.near(path)));
    watcher.on('error', (error) =>
      this.context.log('warning', `sealed evidence is now checked only by the sweep: ${String(error)}`),
    );
    const batch = { watcher, given: 0, watching: 0 };
    this.batches.add(batch);
    return batch;
  }

  private candidateFor(run: RunState, output: SealedOutput): Candidate {
    if (output.kind === 'file') return { run: run.createdSeq, output, files: 1, coveredLinks: [] };
    const coveredLinks: ListedFile[] = [];
    let files = 0;
    for (const file of this.context.ledger.store.blobs.listing(output.digest))
      if (++files <= MAX_WATCHED_FILES && file.link !== undefined && isCovered(file)) coveredLinks.push(file);
    return { run: run.createdSeq, output, files, coveredLinks };
  }

  /** Gives the watches that are free to the newest runs that have none. */
  private async watchNewest(): Promise<void> {
    try {
      let count = 0;
      for (const run of this.context.ledger.state.runs.peekNewest(NEWEST_SEALED)) {
        if (this.room === 0 || ++count > MAX_WATCHED_FILES) return;
        this.watchRun(run, { mayEvict: false });
        await yieldToLoop();
        if (this.subscriptions.closed) return;
      }
    } catch (error) {
      this.warn('watch sealed evidence', error);
    }
  }

  private rewatch(): void {
    for (const id of this.changedRuns) {
      this.changedRuns.delete(id);
      try {
        const run = this.context.ledger.state.runs.get(id);
        if (run) this.watchRun(run, { mayEvict: true });
      } catch (error) {
        this.warn('watch sealed evidence', error);
      }
    }
  }

  /** Brings one run's watches up to date. With `mayEvict`, it takes those of the oldest runs if it needs more. */
  private watchRun(run: RunState, { mayEvict }: { readonly mayEvict: boolean }): void {
    const before = this.runs.get(run.createdSeq)?.candidates ?? new Map<string, Candidate>();
    const candidates = new Map<string, Candidate>();
    for (const { name: stage, outputs } of ownsItsFiles(run) ? run.stages.values() : []) {
      for (const output of outputs) {
        const key = keyOf(run.folder, stage, output);
        candidates.set(key, before.get(key) ?? this.candidateFor(run, { ...output, stage }));
      }
    }
    for (const [key, candidate] of before) if (!candidates.has(key)) this.unwatch(candidate);
    this.runs.delete(run.createdSeq);
    let own = 0;
    for (const candidate of candidates.values()) {
      if (own + candidate.files > MAX_WATCHED_FILES) continue;
      if (!candidate.watch) {
        while (mayEvict && candidate.files > this.room && this.runs.size > 0) this.evictOldest();
        if (candidate.files > this.room) continue;
        this.watch(candidate, run.folder);
      }
      own += candidate.files;
    }
    if (candidates.size > 0) this.runs.set(run.createdSeq, { latestAt: run.latestAt, candidates });
  }

  private evictOldest(): void {
    let oldest = { seq: 0, latestAt: Infinity };
    this.runs.forEach(({ latestAt }, seq) => {
      if (latestAt < oldest.latestAt) oldest = { seq, latestAt };
    });
    for (const candidate of this.runs.get(oldest.seq)?.candidates.values() ?? []) this.unwatch(candidate);
    this.runs.delete(oldest.seq);
  }

  private watch(candidate: Candidate, folder: string): void {
    const own = pathIdentity(candidate.output.path, folder);
    const targets = candidate.coveredLinks.flatMap(({ path, link = '' }) =>
      pathsBehind(`${own}/${path}`, link),
    );
    // chokidar takes only UTF-8 names. The sweep covers the others.
    const [places, batch] = [[own, ...new Set(targets.filter(isUtf8Path))], this.batchWithRoom()];
    candidate.watch = { batch, places };
    this.room -= candidate.files;
    batch.given++;
    batch.watching++;
    for (const place of places) this.places.add(place, candidate);
    if (candidate.output.kind !== 'file' || !this.crowded.add(dirname(own))) batch.watcher.add(places);
    // An output may have changed between its seal and the start of its watch.
    this.suspect([candidate]);
  }

  private unwatch(candidate: Candidate): void {
    if (!candidate.watch) return;
    const { batch, places } = candidate.watch;
    candidate.watch = undefined;
    this.room += candidate.files;
    for (const place of places) this.places.remove(place, candidate);
    if (candidate.output.kind === 'file') this.crowded.remove(dirname(places[0] ?? ''));
    // Unwatching a path also disables the watches above and below it.
    batch.watcher.unwatch(places.filter((place) => !this.places.overlaps(place)));
    if (--batch.watching > 0) return;
    this.batches.delete(batch);
    batch.watcher.close().catch((error: unknown) => this.warn('end a watch', error));
  }

  private suspect(outputs: readonly RunOutput[]): void {
    for (const each of outputs) this.suspects.add(each);
    if (outputs.length > 0) this.suspected.next();
  }

  private async inspectSuspects(): Promise<void> {
    if (this.inspecting) return;
    this.inspecting = true;
    for (const suspect of this.suspects) {
      this.suspects.delete(suspect);
      await this.inspect(suspect);
    }
    this.inspecting = false;
  }

  /** Checks every sealed output, reading one run at a time. */
  private async sweep(): Promise<void> {
    if (this.sweeping) return;
    this.sweeping = true;
    await this.watchNewest();
    try {
      for (const run of this.subscriptions.closed
        ? []
        : this.context.ledger.state.runs.peekNewest(NEWEST_SEALED)) {
        for (const output of sealedOutputs(run)) await this.inspect({ run: run.createdSeq, output });
        if (this.subscriptions.closed) break;
      }
    } catch (error) {
      this.warn('sweep sealed evidence', error);
    }
    this.sweeping = false;
  }

  private async inspect({ run: seq, output }: RunOutput): Promise<void> {
    // The checks of many outputs must not hold up requests.
    await yieldToLoop();
    if (this.subscriptions.closed) return;
    let { path } = output;
    try {
      const { runs } = this.context.ledger.state;
      const run = runs.peek(seq);
      path = joinUnnormalised(run.folder, path);
      // A folder that was moved or deleted as a whole has not been altered.
      if (!readTextIfPresent(folderAnchorPath(run))?.includes(run.id)) return;
      const measured = await forRun(this.context, run).scanner.output(output.path);
      const isAsRecorded = measured?.digest === output.digest && !run.altered.has(output.path);
      if (!isAsRecorded) await inspectOutput(forRun(this.context, runs.at(seq)), output);
    } catch (error) {
      this.warn(`check ${path}`, error);
    }
  }
}
