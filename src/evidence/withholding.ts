/** Decides which of a run's files stay out of a bundle with evidence, unless `--include` names them. */
import { readFileSync } from 'node:fs';
import { basename, posix, relative, resolve } from 'node:path';
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import { TritiumError } from '../errors.js';
import type { WithheldFile } from '../events/statements.js';
import type { BlobSource } from '../ledger/blobs.js';
import { displayPath, onDisk } from '../platform/files/names.js';
import { contains, pathIdentity, statIfPresent } from '../platform/files/paths.js';
import { algorithmOf, digestFile, readDigest } from '../platform/hashing/digest.js';
import { workingTree } from '../platform/run-folder.js';
import { EMPTY_FILE, filesOf } from '../projections/run/listings.js';
import { frozenHoldouts } from '../projections/run/looks.js';
import { planOf } from '../projections/run/rules.js';
import type { RunState } from '../projections/run/state.js';
import { isBehindOutwardLink, storedSources, type StoredSources } from '../store/manifest.js';
import { evidenceFiles, isHarmlessChange, type EvidenceFile } from './files.js';
import type { FileLocator } from './locator.js';
import { holdsCredential, isSecretFile } from './secret-files.js';
import { holdsSecretValue } from './secret-search.js';

/** Larger files are data, and reading them all would hold up the export. */
const MAX_SEARCHED_BYTES = 4n << 20n;
const FILES_BETWEEN_YIELDS = 64;

/** An evidence file as it is on disk. */
interface Examined {
  readonly file: EvidenceFile;
  /** The absolute path, with links unresolved. */
  readonly absolute: string;
  /** Where its bytes are. */
  readonly path: string;
  /** The digest, by which copies are recognised. */
  content: string;
  readonly bytes: bigint | undefined;
  readonly isSecret: boolean;
  readonly isOutside: boolean;
  /** Why it cannot be included, although that is no alteration. */
  readonly loss: 'changed' | 'gone' | undefined;
}

/** Whether an input's file was left out of the content store as a secret. It may no longer look like one. */
export function isSecretInput(sources: StoredSources | undefined, path: string): boolean {
  const reason = sources?.uncopiedAt(posix.normalize(path))?.reason;
  return reason === 'secret' || (reason === 'size' && isSecretFile(path));
}

/** A run, and where to read its files. */
export interface Exported {
  readonly run: RunState;
  readonly blobs: BlobSource;
  readonly locator: FileLocator;
}

async function lossOf(
  { locator }: Exported,
  file: EvidenceFile,
  isThere: boolean,
): Promise<Examined['loss']> {
  const isGivenUp = locator.isGivenUp(file);
  if (locator.storedCopy(file) || !(isGivenUp || isHarmlessChange(file, null))) return undefined;
  const found = isThere ? await digestFile(locator.pathOf(file), algorithmOf(file.digest)) : null;
  if (found === file.digest) return undefined;
  if (isHarmlessChange(file, found)) return 'changed';
  return isGivenUp ? 'gone' : undefined;
}

async function examine(exported: Exported, file: EvidenceFile, values: readonly string[]): Promise<Examined> {
  const { run, blobs, locator } = exported;
  const path = locator.pathOf(file);
  const stats = statIfPresent(path);
  const bytes = stats?.isFile() ? stats.size : undefined;
  const real = bytes === undefined ? resolve(path) : pathIdentity(path);
  const sources = file.subject === 'input' ? storedSources(run, blobs.json) : undefined;
  const stored = locator.storedCopy(file) && sources?.files.get(posix.normalize(file.path));
  // A run in a folder of its own reaches the rest of its project through links.
  const folders = [run.folder, workingTree(run, planOf(run, blobs.json))];
  const place = path === locator.contents.pathOf(file.digest) ? pathIdentity(file.path, run.folder) : real;
  return {
    file,
    absolute: resolve(run.folder, file.path),
    path,
    content: file.digest,
    bytes,
    isSecret:
      run.secretFiles.has(file.digest) ||
      isSecretInput(sources, file.path) ||
      isSecretFile(file.path) ||
      isSecretFile(basename(real)) ||
      (bytes !== undefined &&
        bytes <= MAX_SEARCHED_BYTES &&
        holdsCredential(file.path, readFileSync(onDisk(path)))) ||
      (await holdsSecretValue(path, values)) === true,
    isOutside: stored
      ? stored.outside === true
      : folders.every((folder) => isBehindOutwardLink(folder, file.root, place)),
    loss: await lossOf(exported, file, bytes !== undefined),
  };
}

/** The digests of the plan's holdouts, and of any that the run read before an amendment. */
function holdoutDigests(run: RunState, blobs: BlobSource): Set<string> {
  const holdouts = [...frozenHoldouts(run, planOf(run, blobs.json)), ...run.looks];
  return new Set(holdouts.flatMap((each) => filesOf(each, blobs.json)).map(({ digest }) => digest));
}

/** Gives possible copies of a secret or holdout their BLAKE3, since a checkpoint's SHA-256 cannot match a listing. */
async function identifyCopies(all: readonly Examined[], holdouts: ReadonlySet<string>): Promise<void> {
  const sizes = new Set(
    all.filter(({ isSecret, content }) => isSecret || holdouts.has(content)).map(({ bytes }) => bytes),
  );
  for (const each of all) {
    if (algorithmOf(each.content) === 'blake3' || each.bytes === undefined || !sizes.has(each.bytes))
      continue;
    each.content = (await readDigest({ path: each.path }))?.digest ?? each.content;
  }
}

/** Examines all files. An active run may seal or save more meanwhile, so this repeats until none is new. */
async function examineAll(exported: Exported, values: readonly string[]): Promise<Examined[]> {
  const { run, blobs } = exported;
  const seen = new Map<string, Examined>();
  const keyOf = ({ digest, path }: EvidenceFile): string => `${digest} ${path}`;
  for (;;) {
    const files = evidenceFiles(run, blobs);
    const unseen = files.filter((file) => !seen.has(keyOf(file)));
    if (unseen.length === 0) return [...new Set(files.flatMap((file) => seen.get(keyOf(file)) ?? []))];
    for (const file of unseen) {
      if (seen.set(keyOf(file), await examine(exported, file, values)).size % FILES_BETWEEN_YIELDS === 0)
        await yieldToLoop();
    }
    await identifyCopies([...seen.values()], holdoutDigests(run, blobs));
  }
}

/**
 * Lists the files to withhold. `include` is relative to the run's folder. Including a folder includes its contents,
 * except secret files, and holdouts unless the folder is one. A bundle stores by content, so all copies of a file go in
 * or stay out together. `values` are the plan's `secrets`, needed while an open attempt has yet to record which files
 * hold one.
 */
export async function withheldFiles(
  exported: Exported,
  include: readonly string[],
  values: readonly string[],
): Promise<WithheldFile[]> {
  const { run, blobs } = exported;
  const all = await examineAll(exported, values);
  const tree = workingTree(run, planOf(run, blobs.json));
  const inRunFolder = (path: string): string =>
    contains(tree, path) && !contains(run.folder, path) ? resolve(run.folder, relative(tree, path)) : path;
  const named = include.map((path) => inRunFolder(resolve(run.folder, path)));
  const unknown = named.find((name) => !all.some(({ absolute }) => contains(name, absolute)));
  if (unknown !== undefined) {
    throw new TritiumError(
      'input',
      `${displayPath(unknown)} is not an input, sealed output or checkpoint of run ${run.id}; give --include a path that the export lists as left out`,
    );
  }
  const holdouts = holdoutDigests(run, blobs);
  const holdoutPaths = (planOf(run, blobs.json).holdouts ?? []).map((path) => resolve(run.folder, path));
  const secrets = new Set(all.filter(({ isSecret }) => isSecret).map(({ content }) => content));

  const reasonFor = (examined: Examined): WithheldFile['reason'] | undefined => {
    const { absolute, content, isOutside, loss } = examined;
    if (loss) return loss;
    if (content === EMPTY_FILE || named.includes(absolute)) return undefined;
    if (secrets.has(content)) return 'secret';
    const above = named.filter((name) => contains(name, absolute));
    const namesHoldout = above.some((name) => holdoutPaths.some((holdout) => contains(holdout, name)));
    if (holdouts.has(content) && !namesHoldout) return 'holdout';
    return isOutside && above.length === 0 ? 'outside' : undefined;
  };
  const included = new Set(all.filter((each) => !reasonFor(each)).map(({ content }) => content));
  return all.flatMap((each) => {
    const { digest, path } = each.file;
    const reason = each.loss || !included.has(each.content) ? reasonFor(each) : undefined;
    return reason ? [{ digest, path, reason }] : [];
  });
}
