/** All the files that one run has sealed, laid out as they were on its machine. */
import { posix } from 'node:path';
import { TritiumError } from '../../errors.js';
import { MAX_BUNDLED_FILES } from '../../evidence/files.js';
import { contains, MAX_LINKS } from '../../platform/files/paths.js';
import type { ListedFile } from '../../projections/run/listings.js';
import type { RunState } from '../../projections/run/state.js';
import { addWithParents } from '../../store/manifest.js';
import type { Ancestry, Seal } from '../ancestry/ancestry.js';

export interface SealedFile {
  readonly seal: Seal;
  /** The absolute paths of the file and of its output. */
  readonly path: string;
  readonly root: string;
  /** Undefined for a link whose target the seal does not cover, or which led to nothing. */
  readonly digest: string | undefined;
  readonly link?: 'uncovered' | 'dangling';
}

export class SealedTree {
  readonly files = new Map<string, SealedFile>();

  constructor(
    ancestry: Ancestry,
    readonly run: RunState,
    seals = ancestry.seals(run.id),
  ) {
    const links = new Map<string, SealedFile & { target: string }>();
    for (const seal of seals) {
      const root = posix.resolve(run.folder, seal.path);
      const listing = seal.kind === 'file' ? [{ ...seal, path: '' }] : ancestry.blobs.json(seal.digest);
      for (const { path: inner, digest, link, to } of listing as ListedFile[]) {
        const file = { seal, path: posix.join(root, inner), root, digest };
        if (digest !== undefined) this.add(file);
        else if (to === 'nothing') this.add({ ...file, link: 'dangling' });
        else if (to === undefined)
          links.set(file.path, { ...file, target: posix.resolve(posix.dirname(file.path), link ?? '') });
      }
    }
    this.addLinks(links);
  }

  /** The path as the ledger and its messages spell it. */
  nameOf({ seal, root }: SealedFile, path: string): string {
    return seal.path + path.slice(root.length);
  }

  under(folder: string): SealedFile[] {
    return [...this.files.values()].filter(({ path }) => path !== folder && contains(folder, path));
  }

  private add(file: SealedFile): void {
    if (this.files.set(file.path, file).size <= MAX_BUNDLED_FILES) return;
    throw new TritiumError(
      'unestablished',
      `run ${this.run.id} names more files than a bundle's limit of ${MAX_BUNDLED_FILES}; check them in its home`,
    );
  }

  /** Gives a link such as `latest` the sealed files that it leads to, so that a copy in its place counts too. */
  private addLinks(links: Map<string, SealedFile & { target: string }>): void {
    const known = new Set<string>();
    for (const path of links.size > 0 ? [...this.files.keys(), ...links.keys()] : [])
      addWithParents(known, path);
    for (let hops = 0, before = Infinity; hops < MAX_LINKS && links.size < before; hops++) {
      before = links.size;
      for (const { target, ...link } of links.values()) {
        const file = this.files.get(target);
        if (!file && !known.has(target)) continue;
        // A folder's own links come first. One that holds this link has no end.
        if (!file && [...links.keys()].some((other) => contains(target, other))) continue;
        const files = file ? [file] : this.under(target);
        for (const { path, digest, link: kind } of files)
          this.add({ ...link, path: link.path + path.slice(target.length), digest, link: kind });
        if (files.length > 0) links.delete(link.path);
      }
    }
    for (const link of links.values()) this.add({ ...link, link: 'uncovered' });
  }
}
