/** Lists what a file or folder's digest covers. */
import { lstatSync, readdirSync, type BigIntStats } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { TritiumError } from '../../errors.js';
import { PRIVATE_FOLDER, RECOVERY_FOLDER } from '../run-folder.js';
import { canBeCovered, isReadable, targetWithin } from './links.js';
import { decodeName, displayPath, isLossy, isUtf8Path, onDisk, readLink, realPath } from './names.js';
import { entryExists, statIfPresent } from './paths.js';

/** `special` is a pipe, socket or device, and `link` is one whose target is not covered. */
export type SkipReason = 'ignored' | 'special' | 'link' | 'unreadable';

/** Its functions get paths relative to the root, with a final slash for a folder. */
export interface WalkOptions {
  /** Whether links inside a folder stand for their targets, as in inputs, or for themselves. */
  readonly followLinks: boolean;
  /** Whether a link that stands for itself, and leads out of the folder, brings its target in as well. */
  readonly coversTarget?: (path: string) => boolean;
  readonly ignores?: (path: string) => boolean;
  /** Where an entry is on disk, for a tree whose parts lie in different folders. By default it is below the root. */
  readonly locate?: (path: string) => string;
  readonly onSkip?: (path: string, reason: SkipReason) => void;
}

/** The part of a file's stats that is kept. Full stats for 100,000 files would take hundreds of megabytes. */
export type FileStats = Pick<BigIntStats, 'dev' | 'ino' | 'mode' | 'size' | 'mtimeNs' | 'ctimeNs' | 'nlink'>;

function pickStats({ dev, ino, mode, size, mtimeNs, ctimeNs, nlink }: BigIntStats): FileStats {
  return { dev, ino, mode, size, mtimeNs, ctimeNs, nlink };
}

export interface Entry {
  /** Relative to the root, which is ''. */
  readonly path: string;
  readonly kind: 'file' | 'folder' | 'link';
  readonly stats: FileStats;
  /** The link's own, where a link was followed. */
  readonly linkStats?: FileStats;
  /** The text of a link that stands for itself. Where its target is covered, `kind` is the target's. */
  readonly target?: string;
  /** For a link whose target would be covered: there is no file or folder at it. */
  readonly dangles?: boolean;
  /** Whether a folder holds anything that its digest leaves out. */
  readonly hasIgnored?: boolean;
}

/** How a folder was reached. */
interface Route {
  /** The identities of the folders above it. */
  readonly above: readonly string[];
  /** The covered links on the way. */
  readonly links: readonly string[];
}

const AT_ROOT: Route = { above: [], links: [] };

const NEVER_COVERED = new RegExp(`(^|/)(__pycache__|\\.git|\\${PRIVATE_FOLDER})(/|$)`);

/** What no digest covers, whatever the options. */
export function isNeverCovered(root: string, path: string): boolean {
  if (NEVER_COVERED.test(path)) return true;
  // At the top of a volume, only root may read it.
  if (path === 'lost+found/') return !isReadable(`${root}/${path}`);
  const isRecovery = path.includes(RECOVERY_FOLDER) && basename(path) === RECOVERY_FOLDER;
  return isRecovery && entryExists(`${root}/${dirname(path)}/${PRIVATE_FOLDER}`);
}

/** The absolute path of an entry of a walk. */
export function entryPath(root: string, path: string, { locate }: WalkOptions): string {
  return locate?.(path) ?? (path === '' ? root : `${root}/${path}`);
}

function kindOf(stats: BigIntStats | undefined): 'file' | 'folder' | undefined {
  if (stats?.isFile()) return 'file';
  return stats?.isDirectory() ? 'folder' : undefined;
}

function describeLink(root: string, link: Entry, options: WalkOptions, { links }: Route): Entry {
  const { path } = link;
  const absolute = `${root}/${path}`;
  const inner = targetWithin(realPath(`${root}/${links.at(-1) ?? ''}`), absolute);
  // Its target has an entry of its own.
  if (inner !== undefined && !NEVER_COVERED.test(inner)) return link;
  const trail = links.map((each) => realPath(dirname(`${root}/${each}`)));
  if (!options.coversTarget?.(path) || !canBeCovered(absolute, trail)) {
    options.onSkip?.(path, 'link');
    return link;
  }
  const stats = statIfPresent(absolute);
  const kind = kindOf(stats);
  if (!stats || !kind) return { ...link, dangles: true };
  return { ...link, kind, stats: pickStats(stats), linkStats: link.stats };
}

export function describe(
  root: string,
  path: string,
  options: WalkOptions,
  route = AT_ROOT,
): Entry | undefined {
  const absolute = entryPath(root, path, options);
  const own = statIfPresent(absolute, lstatSync);
  if (!own) return undefined;
  const isLink = own.isSymbolicLink();
  const stats = isLink && (options.followLinks || path === '') ? statIfPresent(absolute) : own;
  if (!stats || stats.isSymbolicLink()) {
    if (path === '') return undefined;
    const link: Entry = { path, kind: 'link', stats: pickStats(own), target: readLink(absolute) };
    return options.followLinks ? link : describeLink(root, link, options, route);
  }
  const kind = kindOf(stats);
  if (!kind && path === '') {
    throw new TritiumError(
      'input',
      `${absolute} is a pipe, socket or device, which has no digest; name a file or a folder`,
    );
  }
  // What lies behind an output's link may be someone else's, and must not fail the stage.
  if (kind && (route.links.length === 0 || isReadable(absolute)))
    return { path, kind, stats: pickStats(stats), linkStats: isLink ? pickStats(own) : undefined };
  options.onSkip?.(path, kind ? 'unreadable' : 'special');
  return undefined;
}

/** A folder's names, each with a final slash if it is a folder's. */
export function markedNamesIn(folder: string): string[] {
  const children = readdirSync(onDisk(folder), { withFileTypes: true });
  if (!children.some(({ name }) => isLossy(name)))
    return children.map((child) => (child.isDirectory() ? `${child.name}/` : child.name));
  return readdirSync(onDisk(folder), 'buffer')
    .map(decodeName)
    .map((name) => (statIfPresent(`${folder}/${name}`, lstatSync)?.isDirectory() ? `${name}/` : name));
}

/** The sorted names in a folder that count. It keeps no paths, since one folder may hold a whole data set. */
function coveredNames(
  root: string,
  folder: string,
  options: WalkOptions,
): { names: string[]; hasIgnored: boolean } {
  const all = markedNamesIn(entryPath(root, folder, options));
  const names: string[] = [];
  for (const name of all) {
    const path = folder === '' ? name : `${folder}/${name}`;
    if (isNeverCovered(root, path) || options.ignores?.(path)) options.onSkip?.(path, 'ignored');
    else names.push(name.endsWith('/') ? name.slice(0, -1) : name);
  }
  return { names: names.sort(), hasIgnored: names.length < all.length };
}

function* descend(root: string, entry: Entry, options: WalkOptions, route: Route): Generator<Entry> {
  const identity = fileIdentity(entry.stats);
  if (route.above.includes(identity)) {
    throw new TritiumError(
      'input',
      `${displayPath(join(root, entry.path))} links to a folder that holds it; remove or ignore it`,
    );
  }
  const { names, hasIgnored } = coveredNames(root, entry.path, options);
  yield { ...entry, hasIgnored };
  const below: Route = {
    above: [...route.above, identity],
    links: entry.target === undefined ? route.links : [...route.links, entry.path],
  };
  for (const name of names) {
    const child = describe(root, entry.path === '' ? name : `${entry.path}/${name}`, options, below);
    if (child?.kind === 'folder') yield* descend(root, child, options, below);
    else if (child) yield child;
  }
}

/**
 * The root and all below it, depth first and sorted by name. It is empty when the root is missing.
 * Names that are not UTF-8 are spelt as `names.ts` says.
 */
export function* walk(root: string, options: WalkOptions): Generator<Entry> {
  const top = describe(root, '', options);
  if (top?.kind === 'folder') yield* descend(root, top, options, AT_ROOT);
  else if (top) yield top;
}

/** All below a folder but its folders and hidden names, under which other programs keep their own records. */
export function visibleEntries(folder: string): Entry[] {
  const ignores = (path: string): boolean => /(^|\/)\./.test(path);
  const entries = [...walk(folder, { followLinks: true, ignores })].filter(({ kind }) => kind !== 'folder');
  const odd = entries.find(({ path }) => !isUtf8Path(path));
  if (odd)
    throw new TritiumError('input', `the name of ${folder}/${displayPath(odd.path)} is not UTF-8; rename it`);
  return entries;
}

/** The same for all of a file's names. */
export function fileIdentity({ dev, ino }: FileStats): string {
  return `${String(dev)}:${String(ino)}`;
}

/** Changes whenever a file's contents may have: no user can set a ctime. */
export function stampOf({ ino, size, mtimeNs, ctimeNs }: FileStats): string {
  return `${String(ino)}:${String(size)}:${String(mtimeNs)}:${String(ctimeNs)}`;
}

export function changedAt({ ctimeNs }: FileStats): number {
  return Number(ctimeNs / 1_000_000n);
}
