/** Finds what a one-line run has created in its own folder, among the copies of its sources and the links to its project. */
import { lstatSync, readFileSync, type BigIntStats } from 'node:fs';
import { join, posix } from 'node:path';
import type { FrozenStage } from '../../events/frozen-plan.js';
import type { StoredFile } from '../../events/sources.js';
import { claimedPaths } from '../../plan/layout.js';
import { isEnvironment } from '../../plan/one-line/project.js';
import { hasJunkName } from '../../platform/files/junk.js';
import { isReadable } from '../../platform/files/links.js';
import { isUtf8Path, onDisk, readLink } from '../../platform/files/names.js';
import { namesIn, statIfPresent } from '../../platform/files/paths.js';
import { isNeverCovered } from '../../platform/files/walk.js';
import { PROJECT_LINK, RECOVERY_FOLDER } from '../../platform/run-folder.js';
import { Shape } from '../../sources/shape.js';
import { digestOfBytes } from '../../store/content-store.js';
import { MAX_FILE_BYTES, storedSources } from '../../store/manifest.js';
import type { RunContext } from '../context.js';

interface Found {
  readonly created: string[];
  /** Whether anything there is a source, a link to the project or a `keep` path, so that a folder above is no output as a whole. */
  readonly isShared: boolean;
}

const NOTHING: Found = { created: [], isShared: false };
const SHARED: Found = { created: [], isShared: true };

function isAsStored(file: StoredFile, place: string, stats: BigIntStats): boolean {
  if (stats.size !== BigInt(file.bytes)) return false;
  if (Math.round(Number(stats.mtimeNs / 1000n) / 1000) === file.mtime_ms) return true;
  return file.bytes <= MAX_FILE_BYTES && digestOfBytes(readFileSync(onDisk(place))) === file.digest;
}

/** Returns the topmost paths that hold only the run's own files, sorted. A copy that it has rewritten is one of them. */
export function createdPaths({ run, plan, ledger }: RunContext): string[] {
  const shape = new Shape(storedSources(run, ledger.store.blobs.json), plan);
  const reserved = new Set([RECOVERY_FOLDER, ...claimedPaths(plan).map((path) => posix.join(path))]);
  const inFolder = (folder: string): Found => {
    const names = namesIn(join(run.folder, folder)).sort();
    const found = names.map((name) => at(posix.join(folder, name)));
    const created = found.flatMap((each) => each.created);
    const isShared = folder === '.' || shape.folders.has(folder) || found.some((each) => each.isShared);
    return { created: isShared || created.length === 0 ? created : [folder], isShared };
  };
  const at = (path: string): Found => {
    const place = join(run.folder, path);
    if (reserved.has(path)) return SHARED;
    const stats = isNeverCovered(run.folder, path) ? undefined : statIfPresent(place, lstatSync);
    if (stats?.isSymbolicLink()) return readLink(place).includes(`${PROJECT_LINK}/`) ? SHARED : NOTHING;
    if (!stats || hasJunkName(path)) return NOTHING;
    if (stats.isDirectory()) return isReadable(place) && !isEnvironment(place) ? inFolder(path) : SHARED;
    const stored = shape.files.get(path);
    if (stored && isAsStored(stored, place, stats)) return SHARED;
    return stats.isFile() ? { created: [path], isShared: false } : NOTHING;
  };
  return inFolder('.').created;
}

/** The outputs that a finished launch has to seal. An event cannot name a path that is not UTF-8. */
export function outputPaths(context: RunContext, stage: FrozenStage): string[] {
  if (stage.collects) return createdPaths(context).filter(isUtf8Path);
  return stage.outputs.map(({ path }) => path);
}

/** The paths that stay in place for the stage's next launch. */
export function keptPaths(context: RunContext, stage: FrozenStage): string[] {
  return [...stage.keep, ...(context.plan.one_line ? createdPaths(context) : [])];
}
