/** Lists installed Python packages by the names of their metadata folders. Starting Python would run every `.pth` file. */
import { join, resolve } from 'node:path';
import { cachedByStamp, headOf, listFolder } from './files.js';

const METADATA = /^([\w.]+?)(?:-([\w.!+]+))?(?:-py\d.*)?\.(dist-info|egg-info|egg-link|egg)$/;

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
export const readSiteFolder = cachedByStamp((folder, stats): SiteFolder => {
  const entries = listFolder(folder);
  return {
    packages: entries.flatMap((entry) => readPackage(folder, entry)),
    added: entries.flatMap((entry) => addedFolders(folder, entry)),
    changedAt: stats.ctimeMs,
  };
});
