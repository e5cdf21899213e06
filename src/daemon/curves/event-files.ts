/** Reads the TensorBoard event files that a launch writes under its outputs and `keep`. */
import { existsSync, statSync } from 'node:fs';
import { join } from 'node:path';
import type { Batch, EventFile, FileContext } from '../../curves/tensorboard/file.js';
import { errorMessage } from '../../errors.js';
import type { Draft } from '../../events/vocabulary.js';
import type { Mask } from '../../formats/masking.js';
import { launchFiles, workingTree } from '../../platform/run-folder.js';
import { ancestorsOf, plannedStage, stageState } from '../../projections/run/rules.js';
import type { Launch } from '../../projections/run/state.js';
import type { RunContext } from '../context.js';
import { ledgerMask } from '../secrets.js';
import { SettledSize, withFile } from './growing-file.js';
import { EventFileSearch } from './search.js';

/** Where tritium sets earlier work aside. */
const RECOVERY = 'recovery';

export interface EventFileRequest {
  readonly ended: boolean;
  /** Whether the step of the newest scalar is also the launch's progress. */
  readonly wantsProgress: boolean;
  readonly mask: Mask;
}

interface Followed {
  readonly path: string;
  readonly size: SettledSize;
  file?: EventFile;
  /** The change time at which all of it had been read. */
  readAt?: number;
  changedAt: number;
}

const inOrder = new Intl.Collator('en', { numeric: true });

export class EventFileReader {
  readonly search: EventFileSearch;
  private readonly followed = new Map<string, Followed>();
  private readonly unreadable = new Set<string>();
  /** The files that have something to read, in the order in which they were most likely begun. */
  private due: Followed[] = [];
  /** By the file system's clock. A file that has not changed since holds nothing of this launch. */
  private startedAt: number | undefined;

  constructor(
    private readonly context: RunContext,
    private readonly launch: Launch,
  ) {
    const { run, plan } = context;
    const { outputs, keep } = plannedStage(plan, launch.name);
    const written = [...outputs.map(({ path }) => path), ...keep].map((path) =>
      join(path, '.').replace(/\/$/, ''),
    );
    this.search = new EventFileSearch(run.folder, plan.one_line ? ['.'] : written, new Set([RECOVERY]));
  }

  /** Whether the launch has written to an event file. */
  get isInUse(): boolean {
    return this.followed.size > 0;
  }

  /** Whether the last poll found more in any file. */
  get hasGrown(): boolean {
    return this.due.some(({ size }) => !size.isQuiet);
  }

  /** Notes which of the files that have been found have something to read. */
  poll(ended: boolean): void {
    for (const path of this.search.found) {
      const known = this.followed.get(path);
      const followed = known ?? { path, size: new SettledSize(), changedAt: 0 };
      this.open(followed, ({ size }, { ctimeMs }) => {
        if (!known && this.predatesLaunch(path, ctimeMs)) return;
        followed.size.poll(size);
        followed.changedAt = ctimeMs;
        this.followed.set(path, followed);
      });
    }
    this.due = [...this.followed.values()]
      .filter(({ readAt, changedAt }) => ended || readAt !== changedAt)
      .sort((left, right) => inOrder.compare(left.path, right.path));
  }

  /** Commits one batch of one file, and returns whether there is more to read. */
  async read({ ended, wantsProgress, mask }: EventFileRequest): Promise<boolean> {
    const [followed] = this.due;
    if (!followed) return false;
    const { EventFile } = await import('../../curves/tensorboard/file.js');
    const file = (followed.file ??= new EventFile(followed.path));
    const batch: Batch | undefined = this.open(followed, (source) => {
      const size = ended ? source.size : Math.min(source.size, followed.size.settled);
      return file.read({ ...source, size }, this.fileContext(ended, mask));
    });
    const drafts = batch?.drafts ?? [];
    this.commit([...drafts, ...(wantsProgress ? this.progressDrafts(drafts) : [])]);
    if (batch?.hasMore) return true;
    if (followed.size.isQuiet) followed.readAt = followed.changedAt;
    this.due.shift();
    return this.due.length > 0;
  }

  private predatesLaunch(path: string, changedAt: number): boolean {
    const { run, plan } = this.context;
    const { resume } = launchFiles(run, this.launch.launch);
    this.startedAt ??= statSync(resume, { throwIfNoEntry: false })?.mtimeMs ?? 0;
    // File times are coarse, and the sources are copied into an own folder just before its first launch.
    if (changedAt === this.startedAt)
      return plan.own_folder === true && existsSync(join(workingTree(run, plan), path));
    return changedAt < this.startedAt;
  }

  private fileContext(ended: boolean, mask: Mask): FileContext {
    const { run, plan } = this.context;
    const { name: stage, launch, own } = this.launch;
    const inherited: FileContext['inherited'] = (file, path) => {
      const upstream = new Set(ancestorsOf(plan, plannedStage(plan, stage)).map(({ name }) => name));
      return [...run.stages.values()]
        .flatMap(({ eventFiles }) => eventFiles.get(file) ?? [])
        .findLast((cursor) => cursor.path === path || upstream.has(cursor.stage));
    };
    const cursors = stageState(run, stage).eventFiles;
    return { stage, launch, ended, cursors, inherited, ownMetrics: own.metrics, mask };
  }

  private progressDrafts(drafts: readonly Draft[]): Draft[] {
    const { name: stage, launch } = this.launch;
    const done = drafts.reduce(
      (max, { type, data }) => Math.max(max, type === 'stage.metric' ? (data.step ?? 0) : 0),
      0,
    );
    return done > 0
      ? [{ type: 'stage.progress', data: { stage, launch, done, total: null, unit: 'step' } }]
      : [];
  }

  private commit(drafts: Draft[]): void {
    const { run, ledger, log } = this.context;
    if (drafts.length > 0) ledger.append(run, drafts);
    for (const { type, data } of drafts) {
      if (type === 'event_file.damaged')
        log('warning', `run ${run.id}: the event file ${data.path} ${data.message}`);
    }
  }

  /** A file that cannot be read is reported once, and fails nothing. */
  private open<Result>(followed: Followed, use: Parameters<typeof withFile<Result>>[1]): Result | undefined {
    try {
      return withFile(join(this.context.run.folder, followed.path), use);
    } catch (error) {
      if (!(error instanceof Error && 'errno' in error)) throw error;
      const { name: stage, launch } = this.launch;
      const { code } = error as NodeJS.ErrnoException;
      const message = `cannot be read (${code ?? errorMessage(error)}), so its values are left out`;
      const path = ledgerMask(this.context)(followed.path);
      if (!this.unreadable.has(path))
        this.commit([{ type: 'event_file.damaged', data: { stage, launch, path, message } }]);
      this.unreadable.add(path);
      return undefined;
    }
  }
}
