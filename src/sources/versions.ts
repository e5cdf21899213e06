/** Reads the text of a run's source files from their stored copies, but never that of a secret file or a holdout. */
import { isUtf8 } from 'node:buffer';
import { posix } from 'node:path';
import type { FrozenPlan } from '../events/frozen-plan.js';
import { holdsCredential, isSecretFile } from '../evidence/secret-files.js';
import { contains } from '../platform/files/paths.js';
import type { NoPatchReason } from '../projections/comparing/changes.js';
import { filesOf } from '../projections/run/listings.js';
import { frozenHoldouts, nonEmptyFiles } from '../projections/run/looks.js';
import { planOf, type BlobLookup } from '../projections/run/rules.js';
import type { LedgerState, RunState } from '../projections/run/state.js';
import type { BlobSource } from '../ledger/blobs.js';
import type { ContentStore } from '../store/content-store.js';
import { storedSources } from '../store/manifest.js';

const MAX_TEXT_BYTES = 1 << 20;

/** What runs' sources are read with. */
export interface SourceAccess {
  readonly state: LedgerState;
  readonly blobs: BlobSource;
  readonly store: ContentStore;
  /** The values of the runs' `secrets`, where they are still known. */
  readonly secrets: readonly string[];
}

export interface Version {
  readonly digest: string;
  readonly isExecutable: boolean;
  /** Known from the ledger alone. */
  readonly reason?: NoPatchReason;
  read(): Buffer | undefined;
}

/** It has neither if the run lacks the file. */
interface Text {
  readonly file?: TextFile;
  readonly reason?: NoPatchReason;
}

/** A file that is one run's holdout or secret may be a plain source of another, so all of the home's runs count. */
export function withheldDigests(
  { runs }: LedgerState,
  shown: readonly RunState[],
  blob: BlobLookup,
): Map<string, 'holdout' | 'secret'> {
  const holders = [...runs.find(['flag', 'may have holdouts']), ...shown];
  const holdouts = holders.flatMap((run) => [...frozenHoldouts(run, planOf(run, blob)), ...run.looks]);
  const distinct = new Map(holdouts.map((each) => [each.digest, each]));
  const files = [...distinct.values()].flatMap((each) => nonEmptyFiles(each, blob));
  return new Map<string, 'holdout' | 'secret'>([
    ...files.map(({ digest }) => [digest, 'holdout'] as const),
    ...runs
      .find(['flag', 'has secret files'])
      .flatMap(({ secretFiles }) => [...secretFiles].map((digest) => [digest, 'secret'] as const)),
  ]);
}

export function versionsOf(
  run: RunState,
  plan: FrozenPlan,
  { blobs, store }: SourceAccess,
): Map<string, Version> {
  const sources = storedSources(run, blobs.json);
  const holdouts = (plan.holdouts ?? []).map((path) => posix.join(path));
  const reasonFor = (path: string, digest: string): NoPatchReason | undefined => {
    const [copy, uncopied] = [sources?.files.get(path), sources?.uncopiedAt(path)?.reason];
    if (uncopied === 'secret' || isSecretFile(path) || run.secretFiles.has(digest)) return 'secret';
    if (copy?.holdout || holdouts.some((holdout) => contains(holdout, path))) return 'holdout';
    if (!copy) return 'uncopied';
    if (copy.bytes > MAX_TEXT_BYTES) return 'large';
    const isPruned = run.pruned.copies.some(
      ({ manifests, minBytes }) => run.manifests.length <= manifests && copy.bytes >= minBytes,
    );
    return isPruned && !store.has(digest, copy.bytes) ? 'uncopied' : undefined;
  };
  const files = [...run.inputs.values()].flatMap((input) => filesOf(input, blobs.json));
  const versions = new Map<string, Version>();
  for (const { path: written, digest } of files) {
    const path = posix.join(written);
    if (sources?.uncopiedAt(path)?.reason === 'junk') continue;
    versions.set(path, {
      digest,
      isExecutable: ((sources?.files.get(path)?.mode ?? 0) & 0o100) !== 0,
      get reason() {
        return reasonFor(path, digest);
      },
      read: () => store.read(digest),
    });
  }
  return versions;
}

export function textOf(path: string, version: Version | undefined, secrets: readonly string[]): Text {
  if (!version) return {};
  if (version.reason) return { reason: version.reason };
  const bytes = version.read();
  if (!bytes) return { reason: 'damaged' };
  if (holdsCredential(path, bytes, secrets)) return { reason: 'secret' };
  if (bytes.includes(0) || !isUtf8(bytes)) return { reason: 'binary' };
  return { file: { path, text: bytes.toString(), isExecutable: version.isExecutable } };
}

export interface TextFile {
  readonly path: string;
  readonly text: string;
  readonly isExecutable?: boolean;
}
