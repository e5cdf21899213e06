/** Lists where a working tree differs from a run's stored sources. It is for display, so it trusts sizes and times. */
import { posix } from 'node:path';
import { expectedFailure } from '../errors.js';
import type { StoredFile } from '../events/sources.js';
import { EvidenceScanner } from '../evidence/comparison.js';
import { inputRules } from '../evidence/filters/input-filter.js';
import type { BlobSource } from '../ledger/blobs.js';
import { displayPath } from '../platform/files/names.js';
import { entryPath, walk, type Entry } from '../platform/files/walk.js';
import { readDigest } from '../platform/hashing/digest.js';
import { isFolder, workingTree } from '../platform/run-folder.js';
import { planOf } from '../projections/run/rules.js';
import type { LedgerState, RunState } from '../projections/run/state.js';
import { MAX_FILE_BYTES, storedSources } from '../store/manifest.js';

async function isAsStored(file: StoredFile, { stats }: Entry, path: string): Promise<boolean> {
  if (stats.size !== BigInt(file.bytes)) return false;
  if (Number(stats.mtimeNs / 1_000_000n) === file.mtime_ms) return true;
  return file.bytes <= MAX_FILE_BYTES && (await readDigest({ path }))?.digest === file.digest;
}

/** Returns the files that were changed, added or deleted, sorted. What has no stored copy is not looked at. */
export async function movedOnPaths(state: LedgerState, run: RunState, blobs: BlobSource): Promise<string[]> {
  const [plan, stored] = [planOf(run, blobs.json), storedSources(run, blobs.json)];
  const project = workingTree(run, plan);
  if (!stored || !isFolder(project)) return [];
  const scanner = new EvidenceScanner(project, inputRules(state, run, plan), undefined, { run, blobs });
  const [unchanged, changed] = [new Set<string>(), new Set<string>()];
  for (const input of plan.inputs.filter((path) => !stored.uncopiedAt(posix.join(path)))) {
    const [root, rules] = [scanner.rootOf('input', input), scanner.walkOptions('input', input)];
    const isUncopied = (entry: string): boolean =>
      stored.uncopiedAt(posix.join(input, entry.replace(/\/$/, ''))) !== undefined;
    const options = { ...rules, ignores: (entry: string) => isUncopied(entry) || rules.ignores(entry) };
    try {
      for (const entry of walk(root, options)) {
        if (entry.kind !== 'file') continue;
        const path = posix.join(input, entry.path);
        const file = stored.files.get(path);
        const isSame = file && (await isAsStored(file, entry, entryPath(root, entry.path, options)));
        (isSame ? unchanged : changed).add(path);
      }
    } catch (error) {
      // The files that can no longer be read count as changed.
      if (!expectedFailure(error)) throw error;
    }
  }
  for (const path of stored.files.keys()) if (!unchanged.has(path)) changed.add(path);
  return [...changed].map(displayPath).sort();
}
