/** Compares the sources of two runs by their stored copies. It never shows what a secret file or a holdout holds. */
import { isUtf8 } from 'node:buffer';
import { posix } from 'node:path';
import { formatPatch, structuredPatch } from 'diff';
import type { FrozenPlan } from '../events/frozen-plan.js';
import { holdsCredential, isSecretFile } from '../evidence/secret-files.js';
import { maskOf } from '../formats/masking.js';
import { contains } from '../platform/files/paths.js';
import { NO_PATCH_REASONS, type NoPatchReason, type SourceChange } from '../projections/comparing/changes.js';
import { filesOf } from '../projections/run/listings.js';
import { frozenHoldouts, nonEmptyFiles } from '../projections/run/looks.js';
import { planOf, type BlobLookup } from '../projections/run/rules.js';
import type { LedgerState, RunState } from '../projections/run/state.js';
import type { BlobSource } from '../ledger/blobs.js';
import type { ContentStore } from '../store/content-store.js';
import { isCodeOrConfigFile, storedSources } from '../store/manifest.js';

const MAX_TEXT_BYTES = 1 << 20;
/** The time that a comparison takes grows with the square of this. */
const MAX_CHANGED_LINES = 4000;
const CONTEXT_LINES = 3;
/** If more files than this differ that are neither code nor config, they are taken for a data set. */
const MAX_OTHER_FILES = 100;

/** What both runs' sources are read with. */
export interface SourceAccess {
  readonly state: LedgerState;
  readonly blobs: BlobSource;
  readonly store: ContentStore;
  /** The values of the runs' `secrets`, where they are still known. */
  readonly secrets: readonly string[];
}

interface Version {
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

/** A file that is one run's holdout may be a plain source of another, so all of the home's runs count. */
function holdoutDigests({ runs }: LedgerState, compared: readonly RunState[], blob: BlobLookup): Set<string> {
  const holders = [...runs.values()].filter((run) => run.holdouts.size > 0 || compared.includes(run));
  const holdouts = holders.flatMap((run) => [...frozenHoldouts(run, planOf(run, blob)), ...run.looks]);
  const distinct = new Map(holdouts.map((each) => [each.digest, each]));
  return new Set(
    [...distinct.values()].flatMap((each) => nonEmptyFiles(each, blob)).map(({ digest }) => digest),
  );
}

function versionsOf(run: RunState, plan: FrozenPlan, { blobs, store }: SourceAccess): Map<string, Version> {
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

function textOf(path: string, version: Version | undefined, secrets: readonly string[]): Text {
  if (!version) return {};
  if (version.reason) return { reason: version.reason };
  const bytes = version.read();
  if (!bytes) return { reason: 'damaged' };
  if (holdsCredential(path, bytes, secrets)) return { reason: 'secret' };
  if (bytes.includes(0) || !isUtf8(bytes)) return { reason: 'binary' };
  return { file: { path, text: bytes.toString(), isExecutable: version.isExecutable } };
}

/** One side of a patch. */
interface TextFile {
  readonly path: string;
  readonly text: string;
  readonly isExecutable?: boolean;
}

/** Writes git's format, which can add an empty file. Returns undefined if too many lines differ. */
function unifiedDiff(before: TextFile | undefined, after: TextFile | undefined): string | undefined {
  const name = (side: string, file?: TextFile): string =>
    file ? `${side}/${file.path.replace(/^\//, '')}` : '/dev/null';
  const mode = (file?: TextFile): string => (file?.isExecutable ? '100755' : '100644');
  const patch = structuredPatch(
    name('a', before),
    name('b', after),
    before?.text ?? '',
    after?.text ?? '',
    undefined,
    undefined,
    {
      context: CONTEXT_LINES,
      maxEditLength: before && after ? MAX_CHANGED_LINES : Infinity,
    },
  );
  const header = {
    ...(!before && { isCreate: true, newMode: mode(after) }),
    ...(!after && { isDelete: true, oldMode: mode(before) }),
    isRename: before && after && before.path !== after.path,
  };
  return patch && formatPatch({ ...patch, ...header, isGit: true });
}

function firstReason(reasons: readonly (NoPatchReason | false | undefined)[]): NoPatchReason | undefined {
  return NO_PATCH_REASONS.find((reason) => reasons.includes(reason));
}

function compareFile(
  path: string,
  [before, after]: readonly (Version | undefined)[],
  known: NoPatchReason | undefined,
  secrets: readonly string[],
): SourceChange {
  const change = before && after ? 'changed' : before ? 'removed' : 'added';
  const texts = known ? [] : [before, after].map((version) => textOf(path, version, secrets));
  const reason = known ?? firstReason(texts.map((each) => each.reason));
  if (reason === 'secret') return { path, change, reason };
  const digests = { ...(before && { from: before.digest }), ...(after && { to: after.digest }) };
  const [old, now] = texts.map((each) => each.file);
  const patch = reason ? undefined : unifiedDiff(old, now);
  return { path, change, ...digests, ...(patch === undefined ? { reason: reason ?? 'large' } : { patch }) };
}

/** The plan file is no input, so its text comes from the ledger. A one-line run's was generated, and is left out. */
function planFileChange(
  runs: readonly [RunState, RunState],
  { blobs, secrets }: SourceAccess,
): SourceChange[] {
  const [before, after] = runs;
  const isGenerated = runs.some((run) => planOf(run, blobs.json).one_line);
  if (isGenerated || before.sourceDigest === after.sourceDigest) return [];
  const path = posix.basename(after.source);
  // An early plan may hold a token.
  const [old, now] = runs.map(({ source, sourceDigest }) => ({
    path: posix.basename(source),
    text: maskOf(secrets)(blobs.text(sourceDigest)),
  }));
  if (old?.text === now?.text) return [{ path, change: 'changed', reason: 'secret' }];
  const patch = unifiedDiff(old, now);
  const digests = { from: before.sourceDigest, to: after.sourceDigest };
  return [
    { path, change: 'changed', ...digests, ...(patch === undefined ? { reason: 'large' } : { patch }) },
  ];
}

/**
 * Lists the files that differ: the plan file, then code and config, then the rest. `paths` limits that to some files
 * and folders. `unknown` are those of them that neither run has.
 */
export function sourceChanges(
  runs: readonly [RunState, RunState],
  paths: readonly string[],
  access: SourceAccess,
): { changes: SourceChange[]; unknown: string[] } {
  const blob = access.blobs.json;
  const sides = runs.map((run) => versionsOf(run, planOf(run, blob), access));
  const all = [...new Set(sides.flatMap((side) => [...side.keys()]))].sort();
  const covers = (root: string, path: string): boolean => root === '.' || contains(root, path);
  const isWanted = (path: string): boolean => paths.length === 0 || paths.some((root) => covers(root, path));
  const differing = all.filter(
    (path) => isWanted(path) && sides[0]?.get(path)?.digest !== sides[1]?.get(path)?.digest,
  );
  const others = differing.filter((path) => !isCodeOrConfigFile(path));
  const isData = others.length > MAX_OTHER_FILES;
  const holdouts = holdoutDigests(access.state, runs, blob);
  const changes = [...differing.filter(isCodeOrConfigFile), ...others].map((path) => {
    const versions = sides.map((side) => side.get(path));
    const known = firstReason([
      ...versions.flatMap(
        (version) => version && [version.reason, holdouts.has(version.digest) && ('holdout' as const)],
      ),
      isData && !isCodeOrConfigFile(path) && !paths.includes(path) && 'data',
    ]);
    return compareFile(path, versions, known, access.secrets);
  });
  const planFile = planFileChange(runs, access).filter(
    ({ path }) => isWanted(path) && !differing.includes(path),
  );
  const names = [...all, ...runs.map(({ source }) => posix.basename(source))];
  return {
    changes: [...planFile, ...changes],
    unknown: paths.filter((root) => !names.some((path) => covers(root, path))),
  };
}
