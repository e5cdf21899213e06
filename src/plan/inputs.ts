/** Turns the inputs as written into real paths, with a filter for `.` and for each folder that globs select from. */
import { join } from 'node:path';
import { isDeepStrictEqual as same } from 'node:util';
import type { Filter, FrozenPlan } from '../events/frozen-plan.js';
import { GitFiles } from '../platform/files/git-files.js';
import { Glob, hasWildcard } from '../platform/files/globs.js';
import { contains, entryExists, joinUnnormalised, pathIdentity } from '../platform/files/paths.js';
import { isJunk } from '../platform/files/junk.js';
import { walk } from '../platform/files/walk.js';
import { RUNS_FOLDER } from '../platform/run-folder.js';
import { claimedPaths } from './layout.js';
import type { KeyPath, Problem } from './problems.js';

export interface WrittenInput {
  /** Where it was first written. */
  readonly place: KeyPath;
  /** For a glob, the folder that its fixed part names. */
  readonly path: string;
  /** The rest of a glob, relative to `path`. */
  readonly glob?: string;
}

function relativeTo(folder: string, path: string): string | undefined {
  if (folder === '.') return /^(\/|\.\.(\/|$))/.test(path) ? undefined : path;
  return contains(folder, path) ? path.slice(folder.length).replace(/^\//, '') : undefined;
}

/** The real paths that no filter selects: the plan file, outputs, `keep` paths, holdouts, earlier results, and what hides runs from git. */
export function reservedPaths(plan: FrozenPlan, folder: string, source: string): string[] {
  const named = [...claimedPaths(plan), ...(plan.holdouts ?? []), ...(plan.one_line?.results ?? [])];
  return [source, `${RUNS_FOLDER}/.gitignore`, ...named].map((path) => pathIdentity(path, folder));
}

/** Reads the inputs of one plan, and collects their filters. */
export class InputReader {
  /** By the tidy text that was written. */
  private readonly inputs = new Map<string, WrittenInput>();
  private readonly inProject = new Map<WrittenInput, boolean>();
  private git: GitFiles | undefined;

  constructor(private readonly folder: string) {}

  /** A name that exists is taken literally, even if it looks like a glob. */
  read(text: string, place: KeyPath = []): WrittenInput {
    let input = this.inputs.get(text);
    if (input) return input;
    const names = text.split('/');
    const upTo = (count: number): string => names.slice(0, count).join('/') || (count > 0 ? '/' : '.');
    const first = names.findIndex(
      (name, index) => hasWildcard(name) && !entryExists(joinUnnormalised(this.folder, upTo(index + 1))),
    );
    input =
      first < 0 ? { place, path: text } : { place, path: upTo(first), glob: names.slice(first).join('/') };
    this.inputs.set(text, input);
    return input;
  }

  /** A stage's own input replaces each input of the plan that covers all of it. The others still apply. */
  ofStage(shared: readonly string[], own: readonly string[], place: KeyPath): string[] {
    const named = own.map((text, item) => this.read(text, [...place, 'inputs', item]));
    const kept = shared
      .map((text) => this.read(text))
      .filter((outer) => !named.some((inner) => this.covers(outer, inner)));
    return [...new Set([...kept, ...named].map(({ path }) => path))];
  }

  /** The filters of the inputs read so far. A folder that is also named whole has none. */
  filters(): Filter[] {
    const all = [...this.inputs.values()];
    const filtered = new Set(all.filter(({ path, glob }) => glob ?? path === '.').map(({ path }) => path));
    return [...filtered].sort().flatMap((path) => {
      const named = all.filter((each) => each.path === path);
      const isWhole = named.some(({ glob }) => glob === undefined);
      const globs = named.flatMap(({ glob }) => glob ?? []).sort();
      return isWhole && path !== '.' ? [] : [{ path, globs, project: isWhole }];
    });
  }

  /** A problem for each glob that matches no file, other than those that the plan writes or holds out. */
  unmatchedGlobs(plan: FrozenPlan, source: string): Problem[] {
    // A one-line run searches for every kind of source file, and may find none.
    const isSearch = (text: string): boolean => plan.one_line !== undefined && text.startsWith('**/');
    const globs = [...this.inputs].filter(([text, { glob }]) => glob !== undefined && !isSearch(text));
    const reserved = globs.length > 0 ? reservedPaths(plan, this.folder, source) : [];
    const hasMatch = (input: WrittenInput): boolean => {
      const root = pathIdentity(input.path, this.folder);
      for (const file of this.files(input))
        if (!reserved.some((path) => contains(path, join(root, file)))) return true;
      return false;
    };
    return globs
      .filter(([, input]) => !hasMatch(input))
      .map(([text, { place }]) => ({
        place,
        message: `${text} matches no file in ${this.folder}, leaving aside the plan file, outputs and holdouts; correct it, or remove it`,
      }));
  }

  /** Yields the input's files, relative to its path. */
  private *files({ path, glob: text }: WrittenInput): Generator<string> {
    const root = joinUnnormalised(this.folder, path);
    const glob = text === undefined ? undefined : new Glob(text);
    const ignores = (entry: string): boolean => {
      const name = entry.replace(/\/$/, '');
      return isJunk(root, entry) || (glob !== undefined && !glob.covers(name) && !glob.reachesInto(name));
    };
    for (const entry of walk(root, { followLinks: true, ignores }))
      if (entry.kind === 'file' && glob?.covers(entry.path) !== false) yield entry.path;
  }

  private covers(outer: WrittenInput, inner: WrittenInput): boolean {
    const rest = relativeTo(outer.path, inner.path);
    if (rest === undefined) return false;
    if (outer.glob !== undefined) return rest !== '' && rest !== '.' && new Glob(outer.glob).covers(rest);
    if (outer.path !== '.') return true;
    if (!this.inProject.has(inner)) this.inProject.set(inner, !this.holdsIgnored(inner));
    return this.inProject.get(inner) === true;
  }

  /** Whether git ignores any file of an input, so that `.` does not cover it. */
  private holdsIgnored(input: WrittenInput): boolean {
    const git = (this.git ??= new GitFiles(this.folder));
    for (const file of this.files(input)) {
      const path = [input.path, file].filter((part) => part !== '' && part !== '.').join('/');
      if (git.isIgnored(path, false, 0)) return true;
    }
    return false;
  }
}

export function filterOf({ filters }: Pick<FrozenPlan, 'filters'>, path: string): Filter | undefined {
  return filters?.find((filter) => filter.path === path);
}

/** In a stored plan without its filter, `.` is the whole folder. It stays so while the new plan writes nothing there. */
export function keepingWholeFolder(before: FrozenPlan, after: FrozenPlan): FrozenPlan {
  const { filters, ...unfiltered } = after;
  const wasWhole = before.inputs.includes('.') && !filterOf(before, '.');
  const isOnlyFilter = same(filters, [{ path: '.', globs: [], project: true }]);
  if (!wasWhole || !isOnlyFilter || claimedPaths(after).length > 0 || after.holdouts) return after;
  // The whole folder covers what git ignores, so any input of a stage inside it replaces it.
  const stages = after.stages.map((stage) => {
    const narrowed = stage.inputs.filter((path) => path !== '.');
    const old = before.stages.find(({ name }) => name === stage.name);
    return same(old?.inputs, narrowed) && narrowed.length > 0 ? { ...stage, inputs: narrowed } : stage;
  });
  return { ...unfiltered, stages };
}
