/** Which files a model signature covers. The daemon signs this list, and `verify` compares a signature with it. */
import { posix } from 'node:path';
import type { FileDigest } from '../../events/values.js';
import { contains, MAX_LINKS } from '../../platform/files/paths.js';
import type { ModelManifest } from '../../proofs/model-signature.js';
import { sealedOutputs, type SealedOutput } from '../../projections/run/evidence.js';
import type { ListedFile } from '../../projections/run/listings.js';
import type { BlobLookup } from '../../projections/run/rules.js';
import type { RunState } from '../../projections/run/state.js';

/** `model_signing` skips these by default, so a signature that lists one of them fails. */
const GIT_PATHS = ['.git', '.gitattributes', '.github', '.gitignore'];
/** What is put beside a model after it is sealed: its card, its signature, and the records of `hf download`. */
const ADDED_LATER = ['.cache/huggingface', 'README.md', 'model.sig'];

/** A sealed output, or a file or folder inside one. */
export interface SealedModel {
  readonly output: SealedOutput;
  readonly path: string;
  readonly kind: 'file' | 'folder';
  /** `name` is the path inside the model, and `path` the one in the run. */
  readonly files: readonly (FileDigest & { readonly name: string })[];
  readonly links: readonly string[];
  /** The links whose targets the seal does not cover. */
  readonly unsealed: readonly string[];
}

/** Follows links within an output's listing, whose keys are absolute paths. Returns the path that they lead to. */
function followLinks(listing: ReadonlyMap<string, ListedFile>, start: string): string {
  let path = start;
  for (let hops = 0; hops < MAX_LINKS; hops++) {
    const { link, digest, to } = listing.get(path) ?? {};
    if (link === undefined || digest !== undefined || to !== undefined) break;
    path = posix.resolve(posix.dirname(path), link);
  }
  return path;
}

/** A stage's outputs are recorded just before its seal, and count only after it. */
export function finishedOutputs(run: RunState): SealedOutput[] {
  return sealedOutputs(run).filter(({ stage }) => run.stages.get(stage)?.state === 'sealed');
}

/** Returns what the run has sealed at `path`, which is written as in the ledger. */
export function sealedModel(run: RunState, path: string, blob: BlobLookup): SealedModel | undefined {
  const output = finishedOutputs(run).find((each) => contains(each.path, path));
  if (!output) return undefined;
  const root = posix.resolve(run.folder, output.path);
  const listed =
    output.kind === 'file' ? [{ path: '', digest: output.digest }] : (blob(output.digest) as ListedFile[]);
  const listing = new Map<string, ListedFile>(listed.map((entry) => [posix.join(root, entry.path), entry]));
  const model = root + path.slice(output.path.length);
  const paths = [...listing.keys()];
  const [files, links, unsealed] = [[] as SealedModel['files'][number][], [] as string[], [] as string[]];
  for (const [absolute, { link, to }] of listing) {
    if (!contains(model, absolute)) continue;
    const name = absolute.slice(model.length + 1) || '.';
    const target = followLinks(listing, absolute);
    const digest = listing.get(target)?.digest;
    if (link !== undefined) links.push(name);
    if (digest !== undefined) files.push({ name, path: path + absolute.slice(model.length), digest });
    else if (to !== 'folder' && !paths.some((each) => each.startsWith(`${target}/`))) unsealed.push(name);
  }
  if (files.length + links.length === 0 && path !== output.path) return undefined;
  return { output, path, kind: files[0]?.name === '.' ? 'file' : 'folder', files, links, unsealed };
}

/** The files of a model that its signature lists. */
export function signedFiles({ files }: SealedModel): SealedModel['files'] {
  return files.filter(({ name }) => !GIT_PATHS.some((skipped) => contains(skipped, name)));
}

/** `digests` has the SHA-256 of each of the `signedFiles`, by name. */
export function manifestOf(model: SealedModel, digests: ReadonlyMap<string, string>): ModelManifest {
  const files = signedFiles(model).map(({ name }) => ({ name, sha256: digests.get(name) ?? '' }));
  const absent = ADDED_LATER.filter((added) => !files.some(({ name }) => contains(added, name)));
  return {
    name: posix.basename(model.path),
    files,
    ignored: model.kind === 'file' ? [] : [...GIT_PATHS, ...absent],
    hasLinks: model.links.length > 0,
  };
}
