/** Finds which sealed folder a given folder stands for, by content, and how the two differ. */
import { posix } from 'node:path';
import { isHarmless } from '../../evidence/comparison.js';
import { isModelCompanion, isWeightsFile, shardSetOf } from '../../evidence/model/names.js';
import { contains } from '../../platform/files/paths.js';
import { upwards } from '../../store/manifest.js';
import type { Given } from './given.js';
import type { SealedFile, SealedTree } from './sealed-tree.js';

/** These bound the work where many files have one name. */
const MAX_NAMESAKES = 64;
const MAX_PLACEMENTS = 32;
const TRAINER_CHECKPOINT = /^checkpoint-\d+\//;

/** The given folder's subfolder `at` ('' for itself) stands for the absolute path `folder` of the run. */
interface Placement {
  readonly at: string;
  readonly folder: string;
}

export interface Mismatch {
  /** Inside the given folder. */
  readonly path: string;
  /** `uncovered` stands where a link was sealed without its target. */
  readonly change: 'altered' | 'missing' | 'added' | 'uncovered';
  readonly sealed?: SealedFile;
}

export interface Alignment extends Placement {
  readonly tree: SealedTree;
  /** By path inside the given folder. */
  readonly matched: ReadonlyMap<string, SealedFile>;
  readonly mismatches: readonly Mismatch[];
  /** The added files that are harmless. */
  readonly beside: readonly string[];
  /** The Trainer's checkpoint folders that were sealed beside the model, and left behind. */
  readonly absent: readonly string[];
  readonly bytes: number;
}

function indexBy(tree: SealedTree, keyOf: (file: SealedFile) => string): Map<string, SealedFile[]> {
  const index = new Map<string, SealedFile[]>();
  for (const file of tree.files.values()) {
    const same = index.get(keyOf(file)) ?? [];
    if (same.length < MAX_NAMESAKES) index.set(keyOf(file), [...same, file]);
  }
  return index;
}

/** Yields each way to lay one path over the other, so that their last names agree. */
function* overlays(given: string, sealed: string): Generator<Placement> {
  for (let [at, folder] = [given, sealed]; at !== '' && posix.basename(at) === posix.basename(folder);) {
    [at, folder] = [at.includes('/') ? posix.dirname(at) : '', posix.dirname(folder)];
    yield { at, folder };
  }
}

/** Each file votes with its size for the placements under which it matches. A name alone counts for little. */
function likelyPlacements(given: Given, tree: SealedTree): Placement[] {
  const byContent = indexBy(tree, ({ path, digest }) => `${String(digest)} ${posix.basename(path)}`);
  const byName = indexBy(tree, ({ path }) => posix.basename(path));
  const votes = new Map<string, Placement & { weight: number }>();
  const vote = (path: string, sealed: readonly SealedFile[] = [], weight: number): void => {
    for (const placement of sealed.flatMap((file) => [...overlays(path, file.path)])) {
      const key = `${placement.at}\0\0${placement.folder}`;
      votes.set(key, { ...placement, weight: weight + (votes.get(key)?.weight ?? 0) });
    }
  };
  for (const [path, { digest, bytes }] of given.files) {
    const same = byContent.get(`${String(digest)} ${posix.basename(path)}`);
    if (same) vote(path, same, bytes + 1);
    else vote(path, byName.get(posix.basename(path)), 0.5);
  }
  return [...votes.values()].sort((left, right) => right.weight - left.weight).slice(0, MAX_PLACEMENTS);
}

/** Returns a name that the file shares with those that are loaded along with it, if any are. */
export function loadedSetOf(path: string): string | undefined {
  const isMain = /(^|\/)(pytorch_|adapter_)?model(-\d+-of-\d+)?\.(safetensors|bin)$/.test(path);
  return isMain || isModelCompanion(path) ? posix.dirname(path) : shardSetOf(path);
}

/** An output that is there at all must be whole, and so must a model whose files are outputs of their own. */
function expectedFiles(given: Given, tree: SealedTree, { at, folder }: Placement): Map<string, SealedFile> {
  const givenPath = (path: string): string => posix.join(at, posix.relative(folder, path));
  const present = new Set([...given.files.keys()].flatMap((path) => [...upwards(path)]));
  const all = tree.under(folder);
  const isThere = ({ root }: SealedFile): boolean => contains(root, folder) || present.has(givenPath(root));
  const setOf = ({ seal, path }: SealedFile): string | undefined =>
    seal.kind === 'file' ? loadedSetOf(path) : undefined;
  const sets = new Set(all.filter(isThere).flatMap((file) => setOf(file) ?? []));
  const weighted = new Set(
    all.filter((file) => isThere(file) && isWeightsFile(file.path)).map(({ path }) => posix.dirname(path)),
  );
  // A config is no model without any of the weights that were sealed beside it, whatever their names.
  const isLacked = ({ seal, path }: SealedFile): boolean =>
    seal.kind === 'file' &&
    isWeightsFile(path) &&
    sets.has(posix.dirname(path)) &&
    !weighted.has(posix.dirname(path));
  const expected = all.filter((file) => isThere(file) || sets.has(setOf(file) ?? '') || isLacked(file));
  return new Map(expected.map((file) => [givenPath(file.path), file]));
}

/** The `checkpoint-N` folders of a final model that the given folder lacks altogether, as after `push_to_hub`. */
function absentCheckpoints(given: Given, at: string, expected: ReadonlyMap<string, SealedFile>): string[] {
  const prefix = at === '' ? '' : `${at}/`;
  const folderOf = (path: string): string | undefined =>
    path.startsWith(prefix) ? TRAINER_CHECKPOINT.exec(path.slice(prefix.length))?.[0] : undefined;
  const paths = [...expected.keys()];
  if (!paths.some((path) => isWeightsFile(path) && folderOf(path) === undefined)) return [];
  const present = new Set([...given.files.keys()].map(folderOf));
  return [...new Set(paths.flatMap((path) => folderOf(path) ?? []))]
    .filter((name) => !present.has(name))
    .map((name) => prefix + name);
}

function align(
  given: Given,
  tree: SealedTree,
  placement: Placement,
  isBeside: (path: string) => boolean,
): Alignment {
  const expected = expectedFiles(given, tree, placement);
  const absent = absentCheckpoints(given, placement.at, expected);
  const [matched, mismatches, beside] = [new Map<string, SealedFile>(), [] as Mismatch[], [] as string[]];
  let bytes = 0;
  for (const [path, file] of given.files) {
    const sealed = expected.get(path);
    const link = [...upwards(path)].map((above) => expected.get(above)).find((each) => each?.link);
    if (link) {
      if (file.digest !== undefined || link !== sealed)
        mismatches.push({ path, change: link.link === 'dangling' ? 'added' : 'uncovered', sealed: link });
    } else if (!sealed) {
      if (file.digest !== undefined && isBeside(path)) beside.push(path);
      else mismatches.push({ path, change: 'added' });
    } else if (file.digest === sealed.digest) {
      matched.set(path, sealed);
      bytes += file.bytes;
    } else mismatches.push({ path, change: file.digest === undefined ? 'missing' : 'altered', sealed });
  }
  const reported = new Set(mismatches.map(({ sealed }) => sealed));
  for (const [path, sealed] of expected) {
    if (
      given.files.has(path) ||
      sealed.link === 'dangling' ||
      absent.some((folder) => path.startsWith(folder))
    )
      continue;
    if (reported.has(sealed)) continue;
    const isJunk =
      sealed.seal.kind === 'folder' &&
      isHarmless('output', { path, expected: sealed.digest ?? '', found: null });
    if (!isJunk) mismatches.push({ path, change: 'missing', sealed });
  }
  return { ...placement, tree, matched, mismatches, beside, absent, bytes };
}

/** What is left of a gutted output must not pass as a parent folder that holds a part of it. */
function isRemnant(tree: SealedTree, { at, folder }: Placement): boolean {
  const files = at === '' ? [] : tree.under(folder);
  if (!files.some(({ root }) => root !== folder && contains(root, folder))) return false;
  return posix.basename(at) === posix.basename(folder) || !files.some(({ path }) => isWeightsFile(path));
}

export function isIntact({ matched, mismatches }: Alignment): boolean {
  return matched.size > 0 && mismatches.length === 0;
}

/** Returns the placement under which the folder is intact, or else the nearest one. */
export function bestAlignment(
  given: Given,
  trees: readonly SealedTree[],
  isBeside: (path: string) => boolean,
): Alignment | undefined {
  const newest = ({ matched }: Alignment): number => matched.values().next().value?.seal.seq ?? 0;
  const all = trees.flatMap((tree) =>
    likelyPlacements(given, tree)
      .filter((placement) => !isRemnant(tree, placement))
      .map((placement) => align(given, tree, placement, isBeside)),
  );
  return all.sort(
    (left, right) =>
      Number(isIntact(right)) - Number(isIntact(left)) ||
      right.bytes - left.bytes ||
      left.mismatches.length - right.mismatches.length ||
      left.absent.length - right.absent.length ||
      newest(right) - newest(left) ||
      right.folder.length - left.folder.length,
  )[0];
}
