/** Finds the files of the content store that no run needs, and the runs that may give up their copies. */
import { lstatSync } from 'node:fs';
import type { BlobLookup } from '../../projections/run/rules.js';
import { isOver, ownsItsFiles, type LedgerState, type RunState } from '../../projections/run/state.js';
import { statIfPresent } from '../../platform/files/paths.js';
import { isFolder } from '../../platform/run-folder.js';
import type { ContentStore } from '../../store/content-store.js';
import { copiesOf } from '../../store/kept-copies.js';
import { MAX_FILE_BYTES } from '../../store/manifest.js';
import { isInItsFolder } from './find.js';
import { bytesOf, type CopiesChoice, type CopiesPruning, type StoreGarbage } from './garbage.js';

export interface StoreSource {
  readonly state: LedgerState;
  readonly blob: BlobLookup;
  readonly contents: ContentStore;
}

/** With no `copies`, no run gives any up. With no `run`, the choice is for every run. */
export interface StoreQuery {
  readonly run?: RunState;
  readonly copies?: CopiesChoice;
}

function hasLostItsFolder(run: RunState): boolean {
  return ownsItsFiles(run) ? !isInItsFolder(run) : !isFolder(run.folder);
}

function pruningOf(run: RunState, blob: BlobLookup, choice: CopiesChoice): CopiesPruning[] {
  if (choice === 'gone' && !hasLostItsFolder(run)) return [];
  const min_bytes = choice === 'large' ? MAX_FILE_BYTES + 1 : 0;
  const files = [...copiesOf(run, blob).kept.values()].filter(({ bytes }) => bytes >= min_bytes);
  const why = isOver(run) ? null : `it may still be resumed, until \`tritium cancel ${run.id}\``;
  const { id, name } = run;
  return files.length > 0 ? [{ id, name, min_bytes, copies: files.length, bytes: bytesOf(files), why }] : [];
}

function totalOf(paths: readonly string[]): { files: number; bytes: number } {
  const sizes = paths.map((path) => ({ bytes: Number(statIfPresent(path, lstatSync)?.size ?? 0) }));
  return { files: paths.length, bytes: bytesOf(sizes) };
}

/** Returns what to report, and the `paths` that may be deleted once the prunings are recorded. */
export function findStoreGarbage(
  { state, blob, contents }: StoreSource,
  { run: only, copies }: StoreQuery,
): { found: StoreGarbage; paths: string[] } {
  const runs = [...state.runs.values()];
  const prunings = copies ? (only ? [only] : runs).flatMap((run) => pruningOf(run, blob, copies)) : [];
  const prunedFrom = new Map(prunings.flatMap(({ id, min_bytes, why }) => (why ? [] : [[id, min_bytes]])));
  const [needed, named] = [new Set<string>(), new Set<string>()];
  for (const run of runs) {
    const { kept, pruned } = copiesOf(run, blob);
    for (const { digest, bytes } of kept.values())
      (bytes < (prunedFrom.get(run.id) ?? Infinity) ? needed : named).add(digest);
    for (const digest of pruned.keys()) named.add(digest);
  }
  // After a recovery, a copy that no run names may be all that is left of a lost run's code.
  const keepsUnnamed = Boolean(state.identity?.succeeds) && !(copies === 'gone' && !only);
  const [paths, kept, lost] = [contents.temporaries(), [] as string[], [] as string[]];
  for (const digest of contents.digests()) {
    const list = needed.has(digest) ? kept : keepsUnnamed && !named.has(digest) ? lost : paths;
    list.push(contents.pathOf(digest));
  }
  const found = {
    garbage: totalOf(paths),
    kept: totalOf(kept),
    of_lost_ledger: totalOf(lost),
    runs: prunings,
  };
  return { found, paths };
}
