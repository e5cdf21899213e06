/** Lists and hashes a run's evidence file by file, expanding folders through their listings. */
import { createHash } from 'node:crypto';
import { posix } from 'node:path';
import { TritiumError } from '../errors.js';
import type { Evidence, FileDigest } from '../events/values.js';
import type { BlobSource } from '../ledger/blobs.js';
import { pathsBehind } from '../platform/files/links.js';
import { contains, joinUnnormalised } from '../platform/files/paths.js';
import { algorithmOf, BulkHasher, readChunks } from '../platform/hashing/digest.js';
import { liveCheckpointFiles, liveInputs, sealedOutputs } from '../projections/run/evidence.js';
import { filesOf, isCovered, type ListedFile } from '../projections/run/listings.js';
import type { RunState } from '../projections/run/state.js';
import { isHarmless } from './comparison.js';

export const MAX_BUNDLED_FILES = 1_000_000;

export interface EvidenceFile extends FileDigest {
  readonly subject: 'input' | 'output' | 'checkpoint';
  /** The input or output that the file is, or is inside. */
  readonly root: string;
}

/** Whether the file is junk inside a folder, for which the digest `found` (null if absent) is harmless. */
export function isHarmlessChange(
  { subject, root, path, digest }: EvidenceFile,
  found: string | null,
): boolean {
  if (subject === 'checkpoint' || path === root) return false;
  return isHarmless(subject, { path: path.slice(root.length + 1), expected: digest, found });
}

export type SealedLink = ListedFile & { readonly link: string };

/** The links inside a run's sealed folders, each by its whole path. */
export function sealedLinks(run: RunState, blobs: BlobSource): SealedLink[] {
  return sealedOutputs(run)
    .filter(({ kind }) => kind === 'folder')
    .flatMap(({ path, digest }) =>
      (blobs.json(digest) as ListedFile[]).flatMap(({ link, ...listed }) =>
        link === undefined ? [] : [{ ...listed, path: `${path}/${listed.path}`, link }],
      ),
    );
}

/** The links that lead out of their sealed folder, to targets that the seal does not cover. */
export function uncoveredLinks(run: RunState, blobs: BlobSource): string[] {
  const links = sealedLinks(run, blobs);
  const folders = new Set(
    [...sealedOutputs(run), ...links.filter(({ to }) => to === 'folder')].map(({ path }) => path),
  );
  const leavesFolder = ({ path, link }: SealedLink): boolean => {
    let folder = posix.dirname(path);
    while (!folders.has(folder) && folder !== posix.dirname(folder)) folder = posix.dirname(folder);
    return !contains(posix.resolve(run.folder, folder), posix.resolve(run.folder, posix.dirname(path), link));
  };
  return links.filter((link) => !isCovered(link) && leavesFolder(link)).map(({ path }) => path);
}

/** Lists the absolute paths that each link in a sealed folder depends on. Nothing at or under them may be deleted. */
export function sealedLinkTargets(run: RunState, blobs: BlobSource): { path: string; places: string[] }[] {
  return sealedLinks(run, blobs).map(({ path, link }) => ({
    path,
    places: pathsBehind(joinUnnormalised(run.folder, path), link),
  }));
}

/** Lists a run's files. One listing may be referred to many times, so `max` is checked before any is expanded. */
export function evidenceFiles(run: RunState, blobs: BlobSource, max = MAX_BUNDLED_FILES): EvidenceFile[] {
  const [inputs, outputs, checkpoints] = [liveInputs(run), sealedOutputs(run), liveCheckpointFiles(run)];
  let count = checkpoints.length;
  for (const { kind, digest } of [...inputs, ...outputs]) {
    if ((count += kind === 'file' ? 1 : (blobs.json(digest) as ListedFile[]).length) <= max) continue;
    throw new TritiumError(
      'unestablished',
      `run ${run.id} names more files than a bundle's limit of ${max}; check them in its home`,
    );
  }
  const expand = (subject: EvidenceFile['subject'], all: readonly Evidence[]): EvidenceFile[] =>
    all.flatMap((each) => filesOf(each, blobs.json).map((file) => ({ subject, ...file, root: each.path })));
  return [
    ...expand('input', inputs),
    ...expand('output', outputs),
    ...checkpoints.map(({ path, digest }) => ({ subject: 'checkpoint' as const, path, digest, root: path })),
  ];
}

/** Hex digests without the algorithm's prefix. */
export interface BothDigests {
  readonly blake3: string;
  readonly sha256: string;
}

/** Hashes with both algorithms that the ledger uses, in one pass. */
export class DoubleHasher {
  private readonly blake3 = new BulkHasher();
  private readonly sha256 = createHash('sha256');

  readonly update = (bytes: Buffer): void => {
    this.blake3.update(bytes);
    this.sha256.update(bytes);
  };

  digests(): BothDigests {
    return { blake3: this.blake3.hex(), sha256: this.sha256.digest('hex') };
  }
}

export async function bothDigestsOf(path: string): Promise<BothDigests> {
  const hasher = new DoubleHasher();
  await readChunks(path, hasher.update);
  return hasher.digests();
}

/** Returns the digest whose algorithm is that of `named`, in the ledger's form. */
export function matchingDigest(named: string, digests: BothDigests): string {
  const algorithm = algorithmOf(named);
  return `${algorithm}:${digests[algorithm]}`;
}
