/** Which of a run's copies the content store must hold: those of all its manifests, less what `gc` has pruned. */
import type { StoredFile } from '../events/sources.js';
import type { BlobLookup } from '../projections/run/rules.js';
import type { RunState } from '../projections/run/state.js';
import { readManifest } from './manifest.js';

/** Each map has one file for each digest: the newest with that content. */
export interface RunCopies {
  readonly kept: ReadonlyMap<string, StoredFile>;
  readonly pruned: ReadonlyMap<string, StoredFile>;
}

export function copiesOf(run: RunState, blob: BlobLookup): RunCopies {
  const [kept, pruned] = [new Map<string, StoredFile>(), new Map<string, StoredFile>()];
  run.manifests.forEach((digest, index) => {
    const prunings = run.pruned.copies.filter(({ manifests }) => manifests > index);
    const prunedFrom = Math.min(...prunings.map(({ minBytes }) => minBytes));
    for (const file of readManifest(digest, blob).manifest.files)
      (file.bytes >= prunedFrom ? pruned : kept).set(file.digest, file);
  });
  for (const digest of kept.keys()) pruned.delete(digest);
  return { kept, pruned };
}
