/** Decides which of a run's files stay out of a bundle with evidence, unless `--include` names them. */
import { readFileSync } from 'node:fs';
import { basename, isAbsolute, resolve } from 'node:path';
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import { TritiumError } from '../errors.js';
import type { WithheldFile } from '../events/statements.js';
import type { BlobSource } from '../ledger/blobs.js';
import { displayPath, onDisk } from '../platform/files/names.js';
import { contains, joinUnnormalised, pathIdentity, statIfPresent } from '../platform/files/paths.js';
import { algorithmOf, digestFile, readDigest } from '../platform/hashing/digest.js';
import { EMPTY_FILE, filesOf } from '../projections/run/listings.js';
import { frozenHoldouts } from '../projections/run/looks.js';
import { planOf } from '../projections/run/rules.js';
import type { RunState } from '../projections/run/state.js';
import { evidenceFiles, isHarmlessChange, type EvidenceFile } from './files.js';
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
  /** The digest, by which copies are recognised. */
  content: string;
  readonly bytes: bigint | undefined;
  readonly isSecret: boolean;
  readonly isOutside: boolean;
  readonly isChanged: boolean;
}

async function examine(
  { folder, secretFiles }: RunState,
  file: EvidenceFile,
  values: readonly string[],
): Promise<Examined> {
  const path = joinUnnormalised(folder, file.path);
  const stats = statIfPresent(path);
  const bytes = stats?.isFile() ? stats.size : undefined;
  const real = bytes === undefined ? resolve(path) : pathIdentity(path);
  // A path outside the folder is intended if the plan names it, but not if only a link leads there.
  const isDeclaredOutside = isAbsolute(file.root) || file.root.split('/').includes('..');
  const mayDiffer = isHarmlessChange(file, null);
  const found = mayDiffer && bytes !== undefined ? await digestFile(path) : null;
  return {
    file,
    absolute: resolve(path),
    content: file.digest,
    bytes,
    isSecret:
      secretFiles.has(file.digest) ||
      isSecretFile(file.path) ||
      isSecretFile(basename(real)) ||
      (bytes !== undefined &&
        bytes <= MAX_SEARCHED_BYTES &&
        holdsCredential(path, readFileSync(onDisk(path)))) ||
      (await holdsSecretValue(path, values)) === true,
    isOutside:
      !contains(folder, real) && !(isDeclaredOutside && contains(pathIdentity(file.root, folder), real)),
    isChanged: mayDiffer && found !== file.digest && isHarmlessChange(file, found),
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
    each.content = (await readDigest({ path: each.absolute }))?.digest ?? each.content;
  }
}

/** Examines all files. An active run may seal or save more meanwhile, so this repeats until none is new. */
async function examineAll(run: RunState, blobs: BlobSource, values: readonly string[]): Promise<Examined[]> {
  const seen = new Map<string, Examined>();
  const keyOf = ({ digest, path }: EvidenceFile): string => `${digest} ${path}`;
  for (;;) {
    const files = evidenceFiles(run, blobs);
    const unseen = files.filter((file) => !seen.has(keyOf(file)));
    if (unseen.length === 0) return [...new Set(files.flatMap((file) => seen.get(keyOf(file)) ?? []))];
    for (const file of unseen) {
      if (seen.set(keyOf(file), await examine(run, file, values)).size % FILES_BETWEEN_YIELDS === 0)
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
  run: RunState,
  blobs: BlobSource,
  include: readonly string[],
  values: readonly string[],
): Promise<WithheldFile[]> {
  const all = await examineAll(run, blobs, values);
  const named = include.map((path) => resolve(run.folder, path));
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
    const { absolute, content, isOutside, isChanged } = examined;
    if (isChanged) return 'changed';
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
    const reason = each.isChanged || !included.has(each.content) ? reasonFor(each) : undefined;
    return reason ? [{ digest, path, reason }] : [];
  });
}
