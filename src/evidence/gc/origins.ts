/** Who wrote each file in a folder's `recovery/`, going by its content and the path that it was moved from. */
import { join, normalize } from 'node:path';
import type { Evidence } from '../../events/values.js';
import type { LedgerEvent } from '../../events/vocabulary.js';
import type { EventStore } from '../../ledger/store.js';
import { contains } from '../../platform/files/paths.js';
import { checkpointFiles, type ListedFile } from '../../projections/run/listings.js';
import type { RunState } from '../../projections/run/state.js';
import type { RecipeRules, RulesByRecipe } from '../../recipes/recipe.js';
import { entryOf } from '../recovery-folder.js';

const EVENT_TYPES = [
  'launch.ended',
  'evidence.recorded',
  'output.held',
  'output.abandoned',
  'checkpoint.saved',
  'report.written',
  'recovery.moved',
] as const;

/** The ledger's word that a run wrote some content at some path. */
export interface Origin {
  readonly run: RunState;
  readonly seq: number;
  readonly stage: string | null;
  readonly path: string;
  /** A digest, or for a link `linkContent` of its target. */
  readonly content: string;
  /** An `output` is whole: it was sealed, or its command exited 0. A `leftover` is of no further use. */
  readonly as: 'output' | 'checkpoint' | 'leftover';
}

type Written = Pick<Origin, 'path' | 'content'>;

interface Move {
  readonly run: RunState;
  readonly seq: number;
  readonly path: string;
  readonly to: string;
}

export function linkContent(target: string): string {
  return `link:${target}`;
}

function addTo<Value>(lists: Map<string, Value[]>, key: string, value: Value): void {
  if (lists.get(key)?.push(value) === undefined) lists.set(key, [value]);
}

export class Origins {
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

  /** The runs that moved something to this entry. */
  moversOf(entry: string): RunState[] {
    return (this.byEntry.get(entry) ?? []).map(({ run }) => run);
  }

  isKnown(entry: string): boolean {
    return this.byEntry.has(entry) || this.isMovedByRecipe(entry);
  }

  /** What runs had written at the path from which this place was filled. Its content must still match. */
  candidatesFor(place: string): Origin[] {
    const entry = entryOf(place);
    if (this.isMovedByRecipe(entry)) return this.writtenAt(place.slice(entry.length + 1));
    return (this.byEntry.get(entry) ?? [])
      .filter(({ to }) => contains(to, place))
      .flatMap(({ path, to, seq }) =>
        this.writtenAt(join(path, place.slice(to.length))).filter((origin) => origin.seq < seq),
      );
  }

  private isMovedByRecipe(entry: string): boolean {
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
      if (type === 'launch.ended' && hasFinished(event)) finished.add(data.launch);
      if (type === 'evidence.recorded' || type === 'output.held')
        add('output', data.stage, this.contentsOf(data));
      if (type === 'output.abandoned')
        add(finished.has(data.launch) ? 'output' : 'leftover', data.stage, this.contentsOf(data));
      if (type === 'checkpoint.saved') {
        const files = checkpointFiles(data, this.store.blobs.json);
        add(
          'checkpoint',
          data.stage,
          files.map(({ path, digest }) => ({ path, content: digest })),
        );
      }
      if (type === 'report.written') add('leftover', null, [{ path: data.path, content: data.digest }]);
      if (type === 'recovery.moved') addTo(this.byEntry, entryOf(data.to), { run, seq: event.seq, ...data });
    }
  }
}

/** Whether the stage's command exited 0, whatever then kept it from being sealed. */
function hasFinished({ data }: LedgerEvent<'launch.ended'>): boolean {
  return data.phase !== 'run' || (data.cause === 'exit' && data.code === 0);
}
