/** Classifies the files in `recovery/`. A file may be deleted only if a run wrote it and no longer needs it. */
import { accessSync, constants, lstatSync, type BigIntStats } from 'node:fs';
import { dirname, join, normalize } from 'node:path';
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import { errorCode } from '../../errors.js';
import type { Evidence } from '../../events/values.js';
import type { EventData } from '../../events/vocabulary.js';
import type { EventStore } from '../../ledger/store.js';
import { onDisk, readLink } from '../../platform/files/names.js';
import { contains, entryExists, joinUnnormalised, namesIn, overlap } from '../../platform/files/paths.js';
import { stampOf } from '../../platform/files/walk.js';
import { algorithmOf, digestFile } from '../../platform/hashing/digest.js';
import { sealedOutputs } from '../../projections/run/evidence.js';
import { checkpointFiles, type ListedFile } from '../../projections/run/listings.js';
import { policyOf } from '../../projections/run/policy.js';
import { planOf, stageState } from '../../projections/run/rules.js';
import { ownsItsFiles, type LedgerState, type RunState } from '../../projections/run/state.js';
import type { RecipeRules, RulesByRecipe } from '../../recipes/recipe.js';
import { entryOf, isIgnoreFile } from '../recovery-folder.js';

const FOREIGN = 'this ledger did not put it there; delete it yourself if you like';
const UNPROVEN = 'no run wrote this, as far as the ledger shows; delete it yourself if you like';
const UNREPLACED = 'it stays until its replacement is sealed';
const UNREADABLE = 'it cannot be read';
export const IN_DOUBT = 'the work of its stage is in doubt';
export const READ_ONLY = 'its folder cannot be written';

/** The ledger and the recipes, from which `gc` learns what runs wrote. */
export interface GcSource {
  readonly state: LedgerState;
  readonly store: EventStore;
  readonly recipes: RulesByRecipe;
}

interface ClassifiedFile {
  /** Relative to the run's folder. */
  readonly path: string;
  /** What deleting it would free. */
  readonly bytes: number;
  /** The file's stamp from before it was read. */
  readonly stamp: string | undefined;
  /** Why the file must be kept, if it must. */
  readonly why: string | undefined;
}

interface ClassifiedEntry {
  readonly files: ClassifiedFile[];
  /** Children come before their parents. */
  readonly folders: string[];
}

export function isDeletable(path: string): boolean {
  try {
    accessSync(onDisk(dirname(path)), constants.W_OK);
    return true;
  } catch {
    return false;
  }
}

function lstat(path: string): BigIntStats | undefined {
  return lstatSync(onDisk(path), { bigint: true, throwIfNoEntry: false });
}

export function stampAt(path: string): string | undefined {
  const stats = lstat(path);
  return stats && stampOf(stats);
}

function isInDoubt({ run, stage }: Origin): boolean {
  return stage !== null && ownsItsFiles(run) && Boolean(run.stages.get(stage)?.doubt);
}

/** The `recovery/` of one folder, which all runs there share. Each file is hashed once, unless it changes. */
export class RecoveryClassifier {
  private readonly digests = new Map<string, string>();
  private loaded: Origins | undefined;

  constructor(
    private readonly source: GcSource,
    private readonly owner: Pick<RunState, 'folder' | 'folderId'>,
  ) {}

  /** The folder's runs. Its id is matched too, since a closed run keeps the path that the folder had then. */
  private get runs(): RunState[] {
    const { folder, folderId } = this.owner;
    return this.source.state.runs.find(['folder', folder], ['folder', folderId]);
  }

  private get origins(): Origins {
    return (this.loaded ??= new Origins(this.source.store, this.runs, this.source.recipes));
  }

  /** A run collects the entries that it filled, and those of closed runs. */
  belongsTo(entry: string, run: RunState): boolean {
    const moves = this.origins.movesTo(entry).filter((move) => ownsItsFiles(move.run));
    return moves.length === 0 || moves.some((move) => move.run === run);
  }

  /** Returns why the whole entry must be kept, if it must. */
  whyKept(entry: string): string | undefined {
    return this.origins.movesTo(entry).length > 0 || this.origins.isMovedByRecipe(entry)
      ? undefined
      : FOREIGN;
  }

  /** Classifies each file of an entry. With `why`, all are kept for that reason and none is read. */
  async classify(entry: string, why?: string): Promise<ClassifiedEntry> {
    const classified: ClassifiedEntry = { files: [], folders: [] };
    const visit = async (location: string): Promise<void> => {
      const path = join(this.owner.folder, location);
      const stats = lstat(path);
      const bytes = stats?.isFile() && Number(stats.nlink) === 1 ? Number(stats.size) : 0;
      const file = { path: location, bytes, stamp: stats && stampOf(stats) };
      try {
        if (stats?.isDirectory()) {
          for (const name of namesIn(path).sort()) await visit(join(location, name));
          classified.folders.push(location);
          await yieldToLoop();
        } else if (!isIgnoreFile(this.owner.folder, location)) {
          classified.files.push({ ...file, why: why ?? (await this.whyFileIsKept(location)) });
        }
      } catch (error) {
        if (errorCode(error) !== 'EACCES') throw error;
        classified.files.push({ ...file, why: why ?? UNREADABLE });
      }
    };
    await visit(entry);
    return classified;
  }

  private async whyFileIsKept(location: string): Promise<string | undefined> {
    const path = join(this.owner.folder, location);
    const matching: Origin[] = [];
    for (const origin of this.origins.candidatesFor(location))
      if (await this.holds(path, origin.content)) matching.push(origin);
    if (matching.length === 0) return UNPROVEN;
    if (matching.some(isInDoubt)) return IN_DOUBT;
    if (!matching.every((origin) => this.isReplaced(origin))) return UNREPLACED;
    return isDeletable(path) ? undefined : READ_ONLY;
  }

  private async holds(path: string, content: string): Promise<boolean> {
    const stats = lstat(path);
    if (stats?.isSymbolicLink()) return content === linkContent(readLink(path));
    if (!stats?.isFile()) return false;
    const algorithm = algorithmOf(content);
    const key = `${algorithm} ${stampOf(stats)} ${path}`;
    const digest = this.digests.get(key) ?? (await digestFile(path, algorithm));
    this.digests.set(key, digest);
    return digest === content;
  }

  private isReplaced({ as, path, stage }: Origin): boolean {
    if (as === 'leftover') return true;
    const live = this.runs.filter(ownsItsFiles);
    const isThere = (run: RunState, output: string): boolean =>
      !run.altered.has(output) && entryExists(joinUnnormalised(run.folder, output));
    if (as === 'output') {
      return live.some((run) =>
        sealedOutputs(run).some((output) => overlap(output.path, path) && isThere(run, output.path)),
      );
    }
    // A recipe's checkpoints may be anywhere in its folder, whereas a plan declares the paths of its own.
    const writers = live.flatMap((run) =>
      planOf(run, this.source.store.blobs.json)
        .stages.filter(
          ({ name, keep, outputs }) =>
            (policyOf(run).hasLooseCheckpoints && name === stage) ||
            [...keep, ...outputs.map((output) => output.path)].some((root) => overlap(root, path)),
        )
        .map(({ name }) => ({ run, ...stageState(run, name) })),
    );
    const isSealed = ({ run, state, outputs }: (typeof writers)[number]): boolean =>
      state === 'sealed' && outputs.every((each) => isThere(run, each.path));
    return writers.length > 0 && writers.every(isSealed);
  }
}

const EVENT_TYPES = [
  'launch.ended',
  'evidence.recorded',
  'output.held',
  'output.reused',
  'output.abandoned',
  'checkpoint.saved',
  'report.written',
  'recovery.moved',
] as const;

/** The ledger's record that a run wrote some content at some path. */
interface Origin {
  readonly run: RunState;
  readonly seq: number;
  readonly stage: string | null;
  readonly path: string;
  /** A digest, or for a link `linkContent` of its target. */
  readonly content: string;
  /** An `output` is complete: it was sealed, or its command exited 0. A `leftover` is of no further use. */
  readonly as: 'output' | 'checkpoint' | 'leftover';
}

type Written = Pick<Origin, 'path' | 'content'>;
type Move = Pick<Origin, 'run' | 'seq'> & EventData<'recovery.moved'>;

function linkContent(target: string): string {
  return `link:${target}`;
}

function addTo<Value>(lists: Map<string, Value[]>, key: string, value: Value): void {
  if (lists.get(key)?.push(value) === undefined) lists.set(key, [value]);
}

/** Finds which run wrote each file in `recovery/`, from its content and the path that it was moved from. */
class Origins {
  /** What the recipes of these runs move to recovery/ without the daemon. */
  private readonly recipeRules: NonNullable<RecipeRules['recovery']>[];
  private readonly byPath = new Map<string, Origin[]>();
  private readonly byEntry = new Map<string, Move[]>();

  /** `runs` are all that have worked in the folder. */
  constructor(
    private readonly store: EventStore,
    runs: readonly RunState[],
    recipes: RulesByRecipe,
  ) {
    this.recipeRules = [...new Set(runs.flatMap((run) => recipes.get(run.recipe)?.recovery ?? []))];
    for (const run of runs) this.addRun(run);
  }

  movesTo(entry: string): Move[] {
    return this.byEntry.get(entry) ?? [];
  }

  /** Lists what runs had written at the path that `location` was moved from. The caller must compare the content. */
  candidatesFor(location: string): Origin[] {
    const entry = entryOf(location);
    if (this.isMovedByRecipe(entry)) return this.writtenAt(location.slice(entry.length + 1));
    return this.movesTo(entry)
      .filter(({ to }) => contains(to, location))
      .flatMap(({ path, to, seq }) =>
        this.writtenAt(join(path, location.slice(to.length))).filter((origin) => origin.seq < seq),
      );
  }

  isMovedByRecipe(entry: string): boolean {
    return this.recipeRules.some(({ entries }) => entries.test(entry));
  }

  private writtenAt(path: string): Origin[] {
    const copied = this.recipeRules.flatMap(({ originalsOf }) => originalsOf(path, this.byPath.keys()));
    return [path, ...copied].flatMap((each) => this.byPath.get(each) ?? []);
  }

  /** Files that a listing reaches through a link are not in the folder, and are left out. */
  private contentsOf({ path, kind, digest }: Evidence): Written[] {
    if (kind === 'file') return [{ path, content: digest }];
    const listed = this.store.blobs.json(digest) as ListedFile[];
    const written: Written[] = [];
    let lastLink: string | undefined;
    for (const file of listed) {
      if (lastLink !== undefined && contains(lastLink, file.path)) continue;
      if (file.link !== undefined) lastLink = file.path;
      const content = file.link === undefined ? file.digest : linkContent(file.link);
      if (content !== undefined) written.push({ path: join(path, file.path), content });
    }
    return written;
  }

  private addRun(run: RunState): void {
    const finished = new Set<number>();
    for (const event of this.store.ofTypes(run.id, EVENT_TYPES)) {
      const add = (as: Origin['as'], stage: string | null, files: readonly Written[]): void => {
        for (const { path, content } of files)
          addTo(this.byPath, normalize(path), { run, seq: event.seq, stage, path, content, as });
      };
      const { type, data } = event;
      // The stage's command exited 0, even if something then kept it from being sealed.
      if (type === 'launch.ended' && (data.phase !== 'run' || (data.cause === 'exit' && data.code === 0)))
        finished.add(data.launch);
      if (type === 'evidence.recorded' || type === 'output.held' || type === 'output.reused')
        add('output', data.stage, this.contentsOf(data));
      if (type === 'output.abandoned')
        add(finished.has(data.launch) ? 'output' : 'leftover', data.stage, this.contentsOf(data));
      if (type === 'checkpoint.saved') {
        for (const { path, digest } of checkpointFiles(data, this.store.blobs.json))
          add('checkpoint', data.stage, [{ path, content: digest }]);
      }
      if (type === 'report.written') add('leftover', null, [{ path: data.path, content: data.digest }]);
      if (type === 'recovery.moved') addTo(this.byEntry, entryOf(data.to), { run, seq: event.seq, ...data });
    }
  }
}
