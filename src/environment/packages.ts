/** Lists installed Python packages by the names of their metadata folders. Starting Python would run every `.pth` file. */
import { join, resolve } from 'node:path';
import { headOf, listFolder, statsOf } from './files.js';

const METADATA = /^([\w.]+?)(?:-([\w.!+]+))?(?:-py\d.*)?\.(dist-info|egg-info|egg-link|egg)$/;
const MAX_CACHED = 256;
/** A folder that changed this recently is not cached: pip may still be filling the folders inside it. */
const SETTLED_MS = 2000;

export interface Package {
  readonly name: string;
  readonly version: string;
  readonly isEditable: boolean;
}

export interface SiteFolder {
  readonly packages: readonly Package[];
  /** The folders that its `.pth` files add to the search path. */
  readonly added: readonly string[];
  /** The wall time at which an entry was last added or removed. */
  readonly changedAt: number;
}

const cache = new Map<string, { stamp: string; site: SiteFolder }>();

function readPackage(folder: string, entry: string): Package[] {
  const [, written, named, kind] = METADATA.exec(entry.replace(/-(?=.*\.egg-link$)/g, '_')) ?? [];
  if (written === undefined) return [];
  const name = written.toLowerCase().replace(/[_.]+/g, '-');
  if (kind === 'egg-link') return [{ name, version: 'unknown', isEditable: true }];
  if (named === undefined) {
    // `setup.py develop` leaves an egg-info without a version in its name beside the sources.
    const info = headOf(join(folder, entry, 'PKG-INFO')) ?? '';
    const version = /^Version: ([\w.!+-]+)/m.exec(info)?.[1] ?? 'unknown';
    return [{ name, version, isEditable: !/-packages$/.test(folder) }];
  }
  // The URL in this file may hold credentials, so only the commit is taken.
  const origin = headOf(join(folder, entry, 'direct_url.json')) ?? '';
  const commit = /"commit_id":\s*"([0-9a-f]{12})/.exec(origin)?.[1];
  return [
    { name, version: commit ? `${named}@${commit}` : named, isEditable: /"editable":\s*true/.test(origin) },
  ];
}

function addedFolders(folder: string, entry: string): string[] {
  const lines = entry.endsWith('.pth') ? (headOf(join(folder, entry))?.split('\n') ?? []) : [];
  return lines.filter((line) => !/^(#|import\s|\s*$)/.test(line)).map((line) => resolve(folder, line.trim()));
}

/** Returns undefined if there is no such folder. Installing or removing a package changes the folder's stamp. */
export function readSiteFolder(folder: string): SiteFolder | undefined {
  const stats = statsOf(folder);
  if (!stats?.isDirectory()) return undefined;
  const stamp = `${stats.dev} ${stats.ino} ${stats.ctimeMs}`;
  const known = cache.get(folder);
  if (known?.stamp === stamp) return known.site;
  const entries = listFolder(folder);
  const site = {
    packages: entries.flatMap((entry) => readPackage(folder, entry)),
    added: entries.flatMap((entry) => addedFolders(folder, entry)),
    changedAt: stats.ctimeMs,
  };
  if (cache.size >= MAX_CACHED) cache.clear();
  if (Date.now() - stats.ctimeMs > SETTLED_MS) cache.set(folder, { stamp, site });
  return site;
}
