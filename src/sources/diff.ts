/** Compares the sources of two runs by their stored copies. It never shows what a secret file or a holdout holds. */
import { posix } from 'node:path';
import { formatPatch, structuredPatch } from 'diff';
import { maskOf } from '../formats/masking.js';
import { contains } from '../platform/files/paths.js';
import { NO_PATCH_REASONS, type NoPatchReason, type SourceChange } from '../projections/comparing/changes.js';
import { planOf } from '../projections/run/rules.js';
import type { RunState } from '../projections/run/state.js';
import { isCodeOrConfigFile } from '../store/manifest.js';
import {
  textOf,
  versionsOf,
  withheldDigests,
  type SourceAccess,
  type TextFile,
  type Version,
} from './versions.js';

/** The time that a comparison takes grows with the square of this. */
const MAX_CHANGED_LINES = 4000;
const CONTEXT_LINES = 3;
/** If more files than this differ that are neither code nor config, they are taken for a data set. */
const MAX_OTHER_FILES = 100;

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
  const withheld = withheldDigests(access.state, runs, blob);
  const changes = [...differing.filter(isCodeOrConfigFile), ...others].map((path) => {
    const versions = sides.map((side) => side.get(path));
    const known = firstReason([
      ...versions.flatMap((version) => version && [version.reason, withheld.get(version.digest)]),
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
