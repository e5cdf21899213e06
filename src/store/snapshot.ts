/** Copies measured inputs into the content store, and says in a manifest what was copied and what was not. */
import { readFileSync } from 'node:fs';
import { basename, posix } from 'node:path';
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import { TritiumError } from '../errors.js';
import type { Manifest, Uncopied } from '../events/sources.js';
import { holdsCredential, isSecretFile } from '../evidence/secret-files.js';
import { hasJunkName } from '../platform/files/junk.js';
import { displayPath, onDisk, realPath } from '../platform/files/names.js';
import { joinUnnormalised, pathIdentity, statIfPresent } from '../platform/files/paths.js';
import { fileIdentity, stampOf, type Entry } from '../platform/files/walk.js';
import type { HashedEntry, Measured } from '../platform/hashing/measure.js';
import { digestOfBytes, type Batch, type ContentStore } from './content-store.js';
import {
  addWithParents,
  INPUT_LIMITS,
  isBehindOutwardLink,
  isCodeOrConfigFile,
  MAX_FILE_BYTES,
} from './manifest.js';

const FILES_BETWEEN_YIELDS = 256;

export interface MeasuredInput {
  readonly path: string;
  readonly measured: Measured;
  readonly isHoldout: boolean;
  /** A recipe keeps it in its run's folder, so it is not the user's to edit and needs no copy. */
  readonly isOwn: boolean;
}

export interface SnapshotOptions {
  /** The folder in which the inputs were measured. */
  readonly folder: string;
  /** The values of the plan's `secrets`. */
  readonly secrets: readonly string[];
}

interface Candidate {
  readonly path: string;
  readonly absolute: string;
  readonly digest: string;
  readonly entry: Entry;
  readonly isOutside: boolean;
  /** Why it is not copied. */
  reason?: Uncopied['reason'];
}

function isLarge({ entry }: Candidate): boolean {
  return entry.stats.size > MAX_FILE_BYTES;
}

/** Counts files against the limits of one input, and notes the folders above them. */
class Tally {
  readonly folders = new Set<string>();
  private files = 0;
  private bytes = 0;

  get fitsLimits(): boolean {
    return this.files <= INPUT_LIMITS.files && this.bytes <= INPUT_LIMITS.bytes;
  }

  add(path: string, { stats }: Entry): void {
    this.files++;
    if (stats.size <= MAX_FILE_BYTES) this.bytes += Number(stats.size);
    if (this.fitsLimits) addWithParents(this.folders, posix.dirname(path));
  }
}

/** An input with what one pass over its entries shows. */
interface Surveyed extends MeasuredInput {
  readonly foldersAndLinks: readonly Entry[];
  readonly hasFollowedLinks: boolean;
  /** Whether the limits allow a copy of this file. */
  readonly allows: (path: string) => boolean;
  /** The folders above the files that they allow. */
  readonly aboveAllowed: ReadonlySet<string>;
}

function survey(input: MeasuredInput): Surveyed {
  const [all, code, foldersAndLinks]: [Tally, Tally, Entry[]] = [new Tally(), new Tally(), []];
  let hasFollowedLinks = false;
  for (const entry of input.measured.entries) {
    hasFollowedLinks ||= entry.linkStats !== undefined;
    if (entry.kind !== 'file') foldersAndLinks.push(entry);
    if (entry.digest === undefined) continue;
    const path = posix.join(input.path, entry.path);
    all.add(path, entry);
    if (isCodeOrConfigFile(path)) code.add(path, entry);
  }
  const allowed = [all, code].find(({ fitsLimits }) => fitsLimits);
  const allows = (path: string): boolean => allowed === all || (allowed === code && isCodeOrConfigFile(path));
  return { ...input, foldersAndLinks, hasFollowedLinks, allows, aboveAllowed: allowed?.folders ?? new Set() };
}

function reasonByName(path: string, absolute: string, entry: HashedEntry): Candidate['reason'] {
  if (isSecretFile(path) || (entry.linkStats && isSecretFile(basename(realPath(absolute))))) return 'secret';
  return hasJunkName(entry.path) ? 'junk' : undefined;
}

/**
 * Lists an input's files, and marks those that their names or the limits rule out. The manifest names a folder without
 * copies as a whole, so one of its files stands for them all.
 */
function candidates(input: Surveyed, inputs: readonly Surveyed[], folder: string): Candidate[] {
  const { path: root, measured, allows } = input;
  const mayLeave = input.hasFollowedLinks || isBehindOutwardLink(folder, root, pathIdentity(root, folder));
  const roots = new Set(inputs.map(({ path }) => posix.join(path)));
  const represented = new Set<string>();
  const files: Candidate[] = [];
  for (const entry of measured.entries) {
    const { digest } = entry;
    if (digest === undefined) continue;
    const path = posix.join(root, entry.path);
    const [parent, isAllowed] = [posix.dirname(path), allows(path)];
    if (!isAllowed && !roots.has(path)) {
      if (represented.has(parent)) continue;
      if (!inputs.some(({ aboveAllowed }) => aboveAllowed.has(parent))) represented.add(parent);
    }
    const absolute = joinUnnormalised(folder, entry.path === '' ? root : `${root}/${entry.path}`);
    const isOutside = isAllowed && mayLeave && isBehindOutwardLink(folder, root, pathIdentity(absolute));
    const reason = isAllowed ? reasonByName(path, absolute, entry) : 'size';
    files.push({ path, absolute, digest, entry, isOutside, reason });
  }
  return files;
}

function holdoutIdentities(inputs: readonly MeasuredInput[]): Set<string> {
  const identities = new Set<string>();
  for (const { measured } of inputs.filter(({ isHoldout }) => isHoldout))
    for (const { stats } of measured.entries) identities.add(fileIdentity(stats));
  return identities;
}

/** Adds one file to the batch, or returns why it stays out. */
async function copy(
  batch: Batch,
  file: Candidate,
  { folder, secrets }: SnapshotOptions,
): Promise<Candidate['reason']> {
  const { path, absolute, digest, entry } = file;
  const isStored = batch.has(digest, Number(entry.stats.size));
  if (isLarge(file)) {
    // A run's own copies are clones of the stored one, which needs all three on one file system.
    if (statIfPresent(folder)?.dev !== entry.stats.dev) return 'size';
    const isUnchanged = (): boolean => {
      const stats = statIfPresent(absolute);
      return stats !== undefined && stampOf(stats) === stampOf(entry.stats);
    };
    return isStored || batch.clone(digest, absolute, isUnchanged) ? undefined : 'size';
  }
  // What is stored held no token, but may hold a value that only this plan calls secret.
  if (isStored && secrets.length === 0) return undefined;
  const bytes = statIfPresent(absolute) && readFileSync(onDisk(absolute));
  if (!bytes || digestOfBytes(bytes) !== digest) {
    throw new TritiumError(
      'input',
      `the input ${displayPath(path)} changed while it was being frozen; repeat the command once nothing writes to it`,
    );
  }
  if (holdsCredential(path, bytes, secrets)) return 'secret';
  if (!isStored) await batch.write(digest, bytes);
  return undefined;
}

/**
 * A folder gets a copy if it is above a copied file. An empty one does if it is an input, or its parent gets a copy.
 * A launch sees any other folder as it is in the working tree.
 */
function copiedFolders(inputs: readonly Surveyed[], files: readonly Candidate[]): Manifest['folders'] {
  const [aboveCopies, aboveOthers] = [new Set<string>(), new Set<string>()];
  for (const { path, reason } of files)
    addWithParents(reason ? aboveOthers : aboveCopies, posix.dirname(path));
  const modes = new Map<string, number>();
  for (const { path: root, foldersAndLinks } of inputs) {
    for (const { path, stats, hasIgnored } of foldersAndLinks.filter(({ kind }) => kind === 'folder')) {
      modes.set(posix.join(root, path), Number(stats.mode) & 0o777);
      if (hasIgnored) addWithParents(aboveOthers, posix.join(root, path));
    }
  }
  const roots = new Set(inputs.map(({ path }) => posix.join(path)));
  const isCopied = (path: string): boolean =>
    aboveCopies.has(path) || (!aboveOthers.has(path) && (roots.has(path) || isCopied(posix.dirname(path))));
  return [...modes]
    .filter(([path]) => isCopied(path))
    .map(([path, mode]) => ({ path, mode }))
    .sort((left, right) => (left.path < right.path ? -1 : 1));
}

/** Names the files that have no copy by the topmost folder that holds nothing else, so that a data set takes one entry. */
function topmostUncopied(
  files: readonly Candidate[],
  folders: ReadonlySet<string>,
  roots: ReadonlySet<string>,
): Uncopied[] {
  const found = new Map<string, Uncopied>();
  for (const { path: file, reason } of files) {
    if (!reason) continue;
    let path = file;
    while (!roots.has(path) && !folders.has(posix.dirname(path))) path = posix.dirname(path);
    // A folder counts as secret only if all of its files are.
    if (found.get(path)?.reason !== 'size') found.set(path, { path, reason });
  }
  return [...found.values()];
}

/** When this resolves, the store durably holds every file that the manifest lists. */
export async function storeInputs(
  store: ContentStore,
  all: readonly MeasuredInput[],
  options: SnapshotOptions,
): Promise<Manifest> {
  const inputs = all.filter(({ isOwn }) => !isOwn).map(survey);
  const byPath = new Map<string, Candidate>();
  // A file may be in two inputs, and is copied if either allows that.
  for (const file of inputs.flatMap((input) => candidates(input, inputs, options.folder)))
    if (!file.reason || !byPath.has(file.path)) byPath.set(file.path, file);
  const files = [...byPath.values()];
  await store.adding(async (batch) => {
    const secret = new Set(files.flatMap(({ reason, digest }) => (reason === 'secret' ? [digest] : [])));
    for (const [index, file] of files.entries()) {
      if (secret.has(file.digest) && file.entry.stats.size > 0) file.reason ??= 'secret';
      file.reason ??= await copy(batch, file, options);
      if (index % FILES_BETWEEN_YIELDS === FILES_BETWEEN_YIELDS - 1) await yieldToLoop();
    }
  });

  const held = holdoutIdentities(all);
  const folders = copiedFolders(inputs, files);
  const copied = new Set(folders.map(({ path }) => path));
  const roots = new Set(inputs.map(({ path }) => posix.join(path)));
  return {
    files: files
      .filter(({ reason }) => !reason)
      .map(({ path, digest, entry, isOutside }) => ({
        path,
        digest,
        bytes: Number(entry.stats.size),
        mode: Number(entry.stats.mode) & 0o777,
        mtime_ms: Number(entry.stats.mtimeNs / 1_000_000n),
        ...(held.has(fileIdentity(entry.stats)) && { holdout: true as const }),
        ...(isOutside && { outside: true as const }),
      })),
    folders,
    links: inputs.flatMap(({ path: root, foldersAndLinks }) =>
      foldersAndLinks.flatMap(({ kind, path, target }) =>
        kind === 'link' && target !== undefined && copied.has(posix.dirname(posix.join(root, path)))
          ? [{ path: posix.join(root, path), link: target }]
          : [],
      ),
    ),
    uncopied: [
      ...topmostUncopied(files, copied, roots),
      ...all.flatMap(({ path, isOwn }) =>
        isOwn ? [{ path: posix.join(path), reason: 'own' as const }] : [],
      ),
    ],
  };
}
