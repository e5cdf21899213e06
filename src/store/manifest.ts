/** Reads a run's manifest, and holds the limits on what is copied. */
import { posix } from 'node:path';
import type { Manifest, StoredFile, Uncopied } from '../events/sources.js';
import { CODE_EXTENSIONS } from '../formats/code-names.js';
import { contains, pathIdentity } from '../platform/files/paths.js';
import type { BlobLookup } from '../projections/run/rules.js';
import type { RunState } from '../projections/run/state.js';

/** A larger file is copied only where the file system can clone it. */
export const MAX_FILE_BYTES = 16 << 20;
/** Of an input beyond either limit, only the code and config files are copied, if those are within both. */
export const INPUT_LIMITS = { files: 50_000, bytes: 256 << 20 };

/** Notebooks and built libraries count here, though a one-line run does not search for them. */
const CODE = new RegExp(`\\.(${CODE_EXTENSIONS.join('|')}|ipynb|so)$|(^|/)(Makefile|Dockerfile)$`);
const CONFIG = /\.(ya?ml|toml|ini|cfg|conf|gin|jsonnet)$|(^|\/)(requirements|[^/]*config)[^/]*\.(txt|json)$/i;

export function isCodeFile(path: string): boolean {
  return CODE.test(path);
}

export function isCodeOrConfigFile(path: string): boolean {
  return CODE.test(path) || CONFIG.test(path);
}

/** Whether only a link leads from `folder` to the `real` path of a file of the input or output `root`. */
export function isBehindOutwardLink(folder: string, root: string, real: string): boolean {
  // A path outside the folder is intended if the plan names it.
  const isDeclaredOutside = posix.isAbsolute(root) || root.split('/').includes('..');
  return !contains(folder, real) && !(isDeclaredOutside && contains(pathIdentity(root, folder), real));
}

/** Yields a normalised path and then each folder above it, ending in `.`, `..` or `/`. */
export function* upwards(path: string): Generator<string> {
  for (let at = path; ; at = posix.dirname(at)) {
    yield at;
    if (at === '.' || at === '/' || posix.basename(at) === '..') return;
  }
}

/** Adds a path and the folders above it. It stops at one that is there already, so fill the set only this way. */
export function addWithParents(paths: Set<string>, path: string): void {
  for (const above of upwards(path)) {
    if (paths.has(above)) return;
    paths.add(above);
  }
}

/** A manifest with lookups by path. */
export class StoredSources {
  readonly files: ReadonlyMap<string, StoredFile>;
  private readonly uncopied: ReadonlyMap<string, Uncopied>;

  constructor(
    readonly digest: string,
    readonly manifest: Manifest,
  ) {
    this.files = new Map(manifest.files.map((file) => [file.path, file]));
    this.uncopied = new Map(manifest.uncopied.map((each) => [each.path, each]));
  }

  /** Returns the entry that says why a path has no copy: its own, or that of a folder above it. */
  uncopiedAt(path: string): Uncopied | undefined {
    if (this.uncopied.size === 0 || this.files.has(path)) return undefined;
    for (const above of upwards(path)) if (this.uncopied.has(above)) return this.uncopied.get(above);
    return undefined;
  }
}

const indexes = new WeakMap<Manifest, StoredSources>();

export function readManifest(digest: string, blob: BlobLookup): StoredSources {
  const manifest = blob(digest) as Manifest;
  const sources = indexes.get(manifest) ?? new StoredSources(digest, manifest);
  indexes.set(manifest, sources);
  return sources;
}

/** The run's current sources. It is undefined for a run with no inputs, or one frozen before there was a content store. */
export function storedSources({ manifests }: RunState, blob: BlobLookup): StoredSources | undefined {
  const digest = manifests.at(-1);
  return digest === undefined ? undefined : readManifest(digest, blob);
}
