/** Lists what a file or folder's digest covers. */
import { lstatSync, readdirSync, readlinkSync, statSync, type BigIntStats } from 'node:fs';
import { join } from 'node:path';
import { errorCode, TritiumError } from '../events/errors.js';
import { PRIVATE_FOLDER, RECOVERY_FOLDER } from './run-folder.js';

export interface WalkOptions {
  /** Whether links inside a folder stand for their targets, as in inputs, or for themselves. */
  readonly followLinks: boolean;
  /** Gets a path relative to the root, with a final slash for a folder. */
  readonly ignores?: (path: string) => boolean;
}

/** Whole stats for each of 100,000 files would take hundreds of megabytes. */
export type Marks = Pick<BigIntStats, 'dev' | 'ino' | 'size' | 'mtimeNs' | 'ctimeNs' | 'nlink'>;

function marksOf({ dev, ino, size, mtimeNs, ctimeNs, nlink }: BigIntStats): Marks {
  return { dev, ino, size, mtimeNs, ctimeNs, nlink };
}

export interface Entry {
  /** Relative to the root, which is ''. */
  readonly path: string;
  readonly kind: 'file' | 'folder' | 'link';
  readonly stats: Marks;
  /** The link's own, where a link was followed. */
  readonly linkStats?: Marks;
  readonly target?: string;
  /** Whether a folder holds anything that its digest leaves out. */
  readonly hasIgnored?: boolean;
}

const NEVER_COVERED = new Set(['__pycache__', '.git', PRIVATE_FOLDER]);

function statIfPresent(path: string, stat: typeof statSync): BigIntStats | undefined {
  try {
    return stat(path, { bigint: true, throwIfNoEntry: false });
  } catch (error) {
    if (errorCode(error) === 'ENOTDIR' || errorCode(error) === 'ELOOP') return undefined;
    throw error;
  }
}

function describe(root: string, path: string, follow: boolean): Entry | undefined {
  const absolute = path === '' ? root : `${root}/${path}`;
  const own = statIfPresent(absolute, lstatSync);
  if (!own && path.includes('\ufffd')) {
    throw new TritiumError('input', `the name of ${absolute} is not UTF-8; rename it`);
  }
  if (!own) return undefined;
  const isLink = own.isSymbolicLink();
  const stats = isLink && follow ? statIfPresent(absolute, statSync) : own;
  if (!stats || stats.isSymbolicLink()) {
    return path === ''
      ? undefined
      : { path, kind: 'link', stats: marksOf(own), target: readlinkSync(absolute) };
  }
  if (stats.isFile() || stats.isDirectory()) {
    const kind = stats.isFile() ? 'file' : 'folder';
    return { path, kind, stats: marksOf(stats), linkStats: isLink ? marksOf(own) : undefined };
  }
  throw new TritiumError(
    'input',
    `${absolute} is a pipe, socket or device, which has no digest; move it away`,
  );
}

function* descend(
  root: string,
  entry: Entry,
  options: WalkOptions,
  above: readonly string[],
): Generator<Entry> {
  if (entry.kind !== 'folder') {
    yield entry;
    return;
  }
  const identity = `${String(entry.stats.dev)}:${String(entry.stats.ino)}`;
  if (above.includes(identity)) {
    throw new TritiumError(
      'input',
      `${join(root, entry.path)} links to a folder that holds it; remove or ignore it`,
    );
  }
  const all = readdirSync(`${root}/${entry.path}`, { withFileTypes: true });
  const isRunFolder = all.some(({ name }) => name === PRIVATE_FOLDER);
  const prefix = entry.path === '' ? '' : `${entry.path}/`;
  const covered = all
    .filter(({ name }) => !NEVER_COVERED.has(name) && !(isRunFolder && name === RECOVERY_FOLDER))
    .filter((child) => !options.ignores?.(`${prefix}${child.name}${child.isDirectory() ? '/' : ''}`))
    .map(({ name }) => prefix + name)
    .sort();
  yield { ...entry, hasIgnored: covered.length < all.length };
  for (const path of covered) {
    const child = describe(root, path, options.followLinks);
    if (child?.kind === 'folder') yield* descend(root, child, options, [...above, identity]);
    else if (child) yield child;
  }
}

/** The root and all below it, depth first and sorted by name. It is empty when the root is missing. */
export function* walk(root: string, options: WalkOptions): Generator<Entry> {
  const top = describe(root, '', true);
  if (top) yield* descend(root, top, options, []);
}

/** All below a folder but its folders and hidden names, under which other programs keep their own records. */
export function visibleEntries(folder: string): Entry[] {
  const ignores = (path: string): boolean => /(^|\/)\./.test(path);
  return [...walk(folder, { followLinks: true, ignores })].filter(({ kind }) => kind !== 'folder');
}

/** Changes whenever a file's contents may have: no user can set a ctime. */
export function stampOf({ ino, size, mtimeNs, ctimeNs }: Marks): string {
  return [ino, size, mtimeNs, ctimeNs].join(':');
}

export function changedAt({ ctimeNs }: Marks): number {
  return Number(ctimeNs / 1_000_000n);
}
