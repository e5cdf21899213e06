/** Decides where each file of a checkout comes from, and what has to be left out. It writes nothing. */
import { readFileSync } from 'node:fs';
import { posix } from 'node:path';
import { expectedFailure } from '../../errors.js';
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { StoredFile } from '../../events/sources.js';
import type { FileDigest } from '../../events/values.js';
import { holdsCredential, isSecretFile } from '../../evidence/secret-files.js';
import { onDisk } from '../../platform/files/names.js';
import { contains, joinUnnormalised, statIfPresent } from '../../platform/files/paths.js';
import { walk } from '../../platform/files/walk.js';
import { digestFile } from '../../platform/hashing/digest.js';
import { workingTree } from '../../platform/run-folder.js';
import { filesOf } from '../../projections/run/listings.js';
import type { BlobLookup } from '../../projections/run/rules.js';
import type { RunState } from '../../projections/run/state.js';
import { digestOfBytes } from '../../store/content-store.js';
import { MAX_FILE_BYTES, storedSources, type StoredSources } from '../../store/manifest.js';

/**
 * `changed` is a file that was only hashed, and `lost` one whose copy was never made or was pruned. Neither is
 * where it was any more. `own` is in a recipe's run folder.
 */
export type OmissionReason = 'secret' | 'holdout' | 'own' | 'changed' | 'lost';

export interface Contents {
  readonly stored: StoredFile[];
  /** Files with no stored copy that are still in the working tree, and small enough to copy from there. */
  readonly found: (FileDigest & { readonly from: string })[];
  readonly linked: { readonly path: string; readonly to: string }[];
  readonly omitted: { readonly path: string; readonly reason: OmissionReason }[];
}

export interface CheckoutSource {
  readonly run: RunState;
  readonly plan: FrozenPlan;
  readonly blob: BlobLookup;
  /** Whether `gc` has given up this copy. */
  readonly isPruned: (file: StoredFile) => boolean;
  readonly copiesHoldouts: boolean;
}

/** Files that get the same treatment, and the file or folder that holds just them. */
interface Group {
  readonly root: string;
  readonly reason: OmissionReason;
  readonly files: FileDigest[];
  /** A stage names an input, and so follows its link. A walk would pass over a link to a folder inside one. */
  readonly isInput?: boolean;
}

/** Whatever cannot be read counts as absent. */
async function holds(absolute: string, digest: string): Promise<boolean> {
  try {
    return statIfPresent(absolute)?.isFile() === true && (await digestFile(absolute)) === digest;
  } catch (error) {
    if (expectedFailure(error)) return false;
    throw error;
  }
}

function countFiles(folder: string): number {
  let count = 0;
  for (const { kind } of walk(folder, { followLinks: true })) if (kind === 'file') count++;
  return count;
}

/** Links to the group's files where they still match: with one link, if that is a whole input and holds nothing else. */
async function linkGroup(
  contents: Contents,
  { root, reason, files, isInput }: Group,
  tree: string,
): Promise<void> {
  const matching: string[] = [];
  const others: string[] = [];
  for (const { path, digest } of files)
    ((await holds(joinUnnormalised(tree, path), digest)) ? matching : others).push(path);
  const isWhole = isInput && others.length === 0 && countFiles(joinUnnormalised(tree, root)) === files.length;
  for (const path of isWhole ? [root] : matching)
    contents.linked.push({ path, to: posix.resolve(tree, path) });
  for (const path of matching.length === 0 ? [root] : others) contents.omitted.push({ path, reason });
}

/** Takes a file with no stored copy from the working tree, by the rules of the content store. */
async function findOriginal(contents: Contents, file: FileDigest, tree: string): Promise<void> {
  const { path, digest } = file;
  const from = joinUnnormalised(tree, path);
  const stats = statIfPresent(from);
  if (isSecretFile(path)) return void contents.omitted.push({ path, reason: 'secret' });
  if (!stats?.isFile() || stats.size > MAX_FILE_BYTES)
    return linkGroup(contents, { root: path, reason: 'lost', files: [file] }, tree);
  const bytes = readFileSync(onDisk(from));
  if (digestOfBytes(bytes) !== digest) contents.omitted.push({ path, reason: 'lost' });
  else if (holdsCredential(path, bytes)) contents.omitted.push({ path, reason: 'secret' });
  else contents.found.push({ path, digest, from });
}

function inputFiles({ run, blob }: CheckoutSource): FileDigest[] {
  const files = [...run.inputs.values()].flatMap((input) => filesOf(input, blob));
  return [...new Map(files.map(({ path, digest }) => [posix.join(path), digest]))].map(([path, digest]) => ({
    path,
    digest,
  }));
}

/** Says why a file is not to be copied, and which file or folder that holds for. */
function whyUncopied(
  { plan, copiesHoldouts }: CheckoutSource,
  sources: StoredSources | undefined,
  path: string,
): { root: string; reason: OmissionReason | 'junk' } | undefined {
  const uncopied = sources?.uncopiedAt(path);
  if (uncopied && uncopied.reason !== 'size') return { root: uncopied.path, reason: uncopied.reason };
  const holdout = plan.holdouts?.map((each) => posix.join(each)).find((each) => contains(each, path));
  if (!copiesHoldouts && (holdout !== undefined || sources?.files.get(path)?.holdout))
    return { root: holdout ?? path, reason: 'holdout' };
  return uncopied && { root: uncopied.path, reason: 'changed' };
}

export async function chooseContents(source: CheckoutSource): Promise<Contents> {
  const { run, plan, blob, isPruned } = source;
  const [sources, tree] = [storedSources(run, blob), workingTree(run, plan)];
  const contents: Contents = { stored: [], found: [], linked: [], omitted: [] };
  const groups = new Map<string, Group>();
  for (const file of inputFiles(source)) {
    const [why, copy] = [whyUncopied(source, sources, file.path), sources?.files.get(file.path)];
    if (!why) {
      if (copy && !isPruned(copy)) contents.stored.push(copy);
      else await findOriginal(contents, file, tree);
    } else if (why.reason !== 'junk') {
      const group = groups.get(why.root) ?? {
        root: why.root,
        reason: why.reason,
        files: [],
        isInput: plan.inputs.includes(why.root),
      };
      groups.set(why.root, group);
      group.files.push(file);
    }
  }
  for (const group of groups.values()) {
    const { root: path, reason } = group;
    if (reason === 'secret' || reason === 'own') contents.omitted.push({ path, reason });
    else await linkGroup(contents, group, tree);
  }
  return contents;
}
