/** Evidence file by file, with folders opened up through their listings. */
import { createHash } from 'node:crypto';
import { posix } from 'node:path';
import { TritiumError } from '../errors.js';
import type { Evidence, FileDigest } from '../events/values.js';
import type { BlobSource } from '../ledger/blobs.js';
import { placesBehind } from '../platform/files/links.js';
import { contains, joinUntidied } from '../platform/files/paths.js';
import { algorithmOf, BulkHasher, readChunks } from '../platform/hashing/digest.js';
import { liveCheckpointFiles, liveInputs, sealedOutputs } from '../projections/run/evidence.js';
import { filesOf, isCovered, type ListedFile } from '../projections/run/listings.js';
import type { RunState } from '../projections/run/state.js';
import { isHarmless } from './comparison.js';

export const MAX_BUNDLED_FILES = 1_000_000;

export interface EvidenceFile extends FileDigest {
  readonly subject: 'input' | 'output' | 'checkpoint';
  /** The input or output that it is, or lies in. */
  readonly root: string;
}

/** Whether it is litter in a folder, which may have this other digest, or none, with no alarm. */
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

/** The links that lead out of their sealed folder, to something that the seal says nothing of. */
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

/** For each link in a sealed folder, the absolute places that it depends on. Nothing at or under them may be deleted. */
export function sealedLinkTargets(run: RunState, blobs: BlobSource): { path: string; places: string[] }[] {
  return sealedLinks(run, blobs).map(({ path, link }) => ({
    path,
    places: placesBehind(joinUntidied(run.folder, path), link),
  }));
}

/** A listing may be named many times over, so `most` is checked before any is opened. */
export function evidenceFiles(run: RunState, blobs: BlobSource, most: number): EvidenceFile[] {
  const [inputs, outputs, checkpoints] = [liveInputs(run), sealedOutputs(run), liveCheckpointFiles(run)];
  let count = checkpoints.length;
  for (const { kind, digest } of [...inputs, ...outputs]) {
    if ((count += kind === 'file' ? 1 : (blobs.json(digest) as ListedFile[]).length) <= most) continue;
    throw new TritiumError(
      'unestablished',
      `run ${run.id} names more files than the ${most} that a bundle may; check them in its home`,
    );
  }
  const opened = (subject: EvidenceFile['subject'], all: readonly Evidence[]): EvidenceFile[] =>
    all.flatMap((each) => filesOf(each, blobs.json).map((file) => ({ subject, ...file, root: each.path })));
  return [
    ...opened('input', inputs),
    ...opened('output', outputs),
    ...checkpoints.map(({ path, digest }): EvidenceFile => ({
      subject: 'checkpoint',
      path,
      digest,
      root: path,
    })),
  ];
}

/** In bare hex. */
export interface BothDigests {
  readonly blake3: string;
  readonly sha256: string;
}

/** Hashes with both algorithms that the ledger may name, in one reading. */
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

/** The one of the two that can be compared with `named`, in the ledger's form. */
export function digestLike(named: string, digests: BothDigests): string {
  const algorithm = algorithmOf(named);
  return `${algorithm}:${digests[algorithm]}`;
}
