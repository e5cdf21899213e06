/** Decides which of a run's files stay out of a bundle with evidence, unless `--include` names them. */
import { readFileSync } from 'node:fs';
import { basename, posix, relative, resolve } from 'node:path';
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import { TritiumError } from '../errors.js';
import type { EvidencePart, WithheldFile } from '../events/statements.js';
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
import { isModelCompanion } from './model/names.js';
import { partChooser, type LeftOut } from './parts.js';
import { holdsCredential, isSecretFile } from './secret-files.js';
import { holdsSecretValue } from './secret-search.js';

/** Larger files are data, and reading them all would hold up the export. */
const MAX_SEARCHED_BYTES = 4n << 20n;
const FILES_BETWEEN_YIELDS = 64;

/** An evidence file as it is on disk. */
interface Examined {
  readonly run: string;
  readonly file: EvidenceFile;
  /** Set if the export did not ask for it. */
  readonly leftOut: LeftOut;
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
  /** For an ancestor of the exported run: its stages that led to that run. */
  readonly stages: readonly string[] | undefined;
}

async function lossOf(
  { locator, stages }: Exported,
  file: EvidenceFile,
  isThere: boolean,
): Promise<Examined['loss']> {
  // An ancestor's folder is often cleared once its output has been used.
  const isGivenUp = stages !== undefined || locator.isGivenUp(file);
  if (locator.storedCopy(file) || !(isGivenUp || isHarmlessChange(file, null))) return undefined;
  const found = isThere ? await digestFile(locator.pathOf(file), algorithmOf(file.digest)) : null;
  if (found === file.digest) return undefined;
  if (isHarmlessChange(file, found)) return 'changed';
  return isGivenUp ? 'gone' : undefined;
}

async function examine(
  exported: Exported,
  file: EvidenceFile,
  leftOut: LeftOut,
  values: readonly string[],
): Promise<Examined> {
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
    run: run.id,
    file,
    leftOut,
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
    loss: leftOut ? undefined : await lossOf(exported, file, bytes !== undefined),
  };
}

/** The digests of the plans' holdouts, and of any that a run read before an amendment. */
function holdoutDigests(runs: readonly Exported[]): Set<string> {
  const files = runs.flatMap(({ run, blobs }) =>
    [...frozenHoldouts(run, planOf(run, blobs.json)), ...run.looks].flatMap((each) =>
      filesOf(each, blobs.json),
    ),
  );
  return new Set(files.map(({ digest }) => digest));
}

/** Whether it is an omitted input, whose copies stay out too. A model needs the tokenizer that it has from its base. */
function barsCopies({ file, leftOut }: Examined): boolean {
  return leftOut === 'omitted' && file.subject === 'input' && !isModelCompanion(file.path);
}

/** Gives possible copies of what must stay out their BLAKE3, since a checkpoint's SHA-256 cannot match a listing. */
async function identifyCopies(all: readonly Examined[], holdouts: ReadonlySet<string>): Promise<void> {
  const barred = all.filter((each) => each.isSecret || holdouts.has(each.content) || barsCopies(each));
  const sizes = new Set(barred.map(({ bytes }) => bytes));
  for (const each of all) {
    if (algorithmOf(each.content) === 'blake3' || each.bytes === undefined || !sizes.has(each.bytes))
      continue;
    each.content = (await readDigest({ path: each.path }))?.digest ?? each.content;
  }
}

/** Examines all files. An active run may seal or save more meanwhile, so this repeats until none is new. */
async function examineAll(
  runs: readonly Exported[],
  omit: readonly EvidencePart[],
  values: readonly string[],
): Promise<Examined[]> {
  const seen = new Map<string, Examined>();
  for (;;) {
    const files = runs.flatMap((exported) => {
      const { run, blobs, stages } = exported;
      const whyLeftOut = partChooser(run, blobs.json, { omit, stages });
      return evidenceFiles(run, blobs).map((file) => {
        const key = `${run.id} ${file.subject} ${file.digest} ${file.path}`;
        return { key, exported, file, leftOut: whyLeftOut(file) };
      });
    });
    const unseen = files.filter(({ key }) => !seen.has(key));
    if (unseen.length === 0) return [...new Set(files.flatMap(({ key }) => seen.get(key) ?? []))];
    for (const { key, exported, file, leftOut } of unseen) {
      const examined = await examine(exported, file, leftOut, values);
      // A file may be in two inputs, of which an ancestor's stages read only one.
      if (leftOut !== 'unrelated' || !seen.has(key)) seen.set(key, examined);
      if (seen.size % FILES_BETWEEN_YIELDS === 0) await yieldToLoop();
    }
    await identifyCopies([...seen.values()], holdoutDigests(runs));
  }
}

/** Returns the absolute paths that `--include` may stand for: in the folder of any of the runs. */
function includedPaths(
  runs: readonly Exported[],
  include: readonly string[],
  all: readonly Examined[],
): string[] {
  const own = runs.at(-1)?.run;
  return include.flatMap((given) => {
    const path = resolve(own?.folder ?? '/', given);
    const inRunFolder = ({ run, blobs }: Exported): string => {
      const tree = workingTree(run, planOf(run, blobs.json));
      return contains(tree, path) && !contains(run.folder, path)
        ? resolve(run.folder, relative(tree, path))
        : path;
    };
    const names = runs
      .map(inRunFolder)
      .filter((name) => all.some(({ absolute }) => contains(name, absolute)));
    if (names.length > 0) return names;
    throw new TritiumError(
      'input',
      `${displayPath(path)} is not an input, sealed output or checkpoint of run ${String(own?.id)}; give --include a path that the export lists as left out`,
    );
  });
}

/**
 * Lists the files to withhold, for each of `runs`, of which the last is the one exported. `include` is relative to its
 * folder. Including a folder includes its contents, except secret files, and holdouts unless the folder is one. A bundle
 * stores by content, so all copies of a file go in or stay out together, across runs too. `values` are the plans'
 * `secrets`, needed while an open attempt has yet to record which files hold one.
 */
export async function withheldFiles(
  runs: readonly Exported[],
  { include, omit }: { readonly include: readonly string[]; readonly omit: readonly EvidencePart[] },
  values: readonly string[],
): Promise<WithheldFile[][]> {
  const all = await examineAll(runs, omit, values);
  const named = includedPaths(runs, include, all);
  const holdouts = holdoutDigests(runs);
  const holdoutPaths = runs.flatMap(({ run, blobs }) =>
    (planOf(run, blobs.json).holdouts ?? []).map((path) => resolve(run.folder, path)),
  );
  const secrets = new Set(all.filter(({ isSecret }) => isSecret).map(({ content }) => content));
  const omitted = new Set(all.filter(barsCopies).map(({ content }) => content));

  const reasonFor = (examined: Examined): WithheldFile['reason'] | undefined => {
    const { absolute, content, isOutside, loss, leftOut } = examined;
    if (loss) return loss;
    if (named.includes(absolute)) return undefined;
    if (leftOut === 'unrelated') return leftOut;
    const above = named.filter((name) => contains(name, absolute));
    if (content === EMPTY_FILE) return above.length === 0 ? leftOut : undefined;
    if (secrets.has(content)) return 'secret';
    const namesHoldout = above.some((name) => holdoutPaths.some((holdout) => contains(holdout, name)));
    if (holdouts.has(content) && !namesHoldout) return 'holdout';
    if (above.length > 0) return undefined;
    if (leftOut ?? omitted.has(content)) return 'omitted';
    return isOutside ? 'outside' : undefined;
  };
  const keyOf = ({ run, file }: Examined): string => `${run} ${file.digest} ${file.path}`;
  const going = all.filter((each) => !reasonFor(each));
  const [included, includedFiles] = [new Set(going.map(({ content }) => content)), new Set(going.map(keyOf))];
  const withheld = new Map(runs.map(({ run }) => [run.id, new Map<string, WithheldFile>()]));
  for (const each of all) {
    const { digest, path } = each.file;
    // A file that was not asked for is never read, even if a copy of it goes in.
    const staysOut =
      (each.loss ?? each.leftOut) ? !includedFiles.has(keyOf(each)) : !included.has(each.content);
    const reason = staysOut ? reasonFor(each) : undefined;
    if (reason) withheld.get(each.run)?.set(keyOf(each), { digest, path, reason });
  }
  return [...withheld.values()].map((files) => [...files.values()]);
}
