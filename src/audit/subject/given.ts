/** Reads the file or folder that `--subject` names as a loader would, following its links. */
import { lstatSync } from 'node:fs';
import { basename, join } from 'node:path';
import { TritiumError } from '../../errors.js';
import { MAX_BUNDLED_FILES } from '../../evidence/files.js';
import { readTextIfPresent } from '../../platform/files/durable.js';
import { realPath } from '../../platform/files/names.js';
import { contains, namesIn, statIfPresent } from '../../platform/files/paths.js';
import { fileIdentity } from '../../platform/files/walk.js';
import { readDigest } from '../../platform/hashing/digest.js';
import { readDigests } from '../../platform/hashing/workers.js';
import { isFolder, PRIVATE_FOLDER } from '../../platform/run-folder.js';

/** Reading this much costs more than starting a thread. */
const LARGE_BYTES = 128 << 20;
/** No seal covers these, and they may be larger than the model. */
const UNREAD_FOLDERS = ['.git', PRIVATE_FOLDER];
const HUB_CACHE_RECORDS = ['.locks', 'CACHEDIR.TAG', 'version.txt'];

export interface GivenFile {
  /** Undefined for a pipe, a device, or a link that leads nowhere or in a circle. */
  digest: string | undefined;
  readonly bytes: number;
}

export interface Given {
  /** As it was typed, or the snapshot inside it if that is a hub cache. */
  readonly path: string;
  readonly kind: 'file' | 'folder';
  /** By path inside the folder. A file is its own entry, at ''. */
  readonly files: ReadonlyMap<string, GivenFile>;
  /** Folders that were not read, each with a final slash. */
  readonly unread: readonly string[];
}

/** Returns the snapshot that a loader takes from a hub cache with one model, or from that model's folder there. */
function snapshotIn(folder: string): string | undefined {
  const [only, ...others] = namesIn(folder).filter((name) => !HUB_CACHE_RECORDS.includes(name));
  if (only?.startsWith('models--') && others.length === 0 && isFolder(join(folder, only)))
    return snapshotIn(join(folder, only));
  const snapshots = join(folder, 'snapshots');
  const isRepository = [only, ...others].every((name = '') =>
    /^(blobs|refs|snapshots|trees|\.no_exist)$/.test(name),
  );
  if (!isRepository || !basename(realPath(folder)).startsWith('models--') || !isFolder(snapshots))
    return undefined;
  const commits = namesIn(snapshots);
  const main =
    readTextIfPresent(join(folder, 'refs/main'))?.trim() ?? (commits.length === 1 ? commits[0] : undefined);
  if (main !== undefined && commits.includes(main)) return join(snapshots, main);
  throw new TritiumError(
    'input',
    `${folder} has no snapshot of its main branch; give --subject a folder in ${snapshots}`,
  );
}

class Reader {
  readonly files = new Map<string, GivenFile>();
  readonly unread: string[] = [];
  /** One entry for all the names of a file, so that each is read once. */
  private readonly distinct = new Map<string, { path: string; file: GivenFile }>();

  /** `above` has the real paths of the folders that led here. */
  add(path: string, name: string, above: readonly string[]): void {
    if (this.files.size >= MAX_BUNDLED_FILES)
      throw new TritiumError(
        'input',
        `--subject holds over ${MAX_BUNDLED_FILES} files; name the model's own folder`,
      );
    const stats = statIfPresent(path);
    const real = stats?.isDirectory() ? realPath(path) : undefined;
    if (stats?.isFile()) {
      const known = this.distinct.get(fileIdentity(stats)) ?? {
        path,
        file: { digest: undefined, bytes: Number(stats.size) },
      };
      this.distinct.set(fileIdentity(stats), known);
      this.files.set(name, known.file);
    } else if (real === undefined || above.some((folder) => contains(real, folder))) {
      if (statIfPresent(path, lstatSync)) this.files.set(name, { digest: undefined, bytes: 0 });
    } else if (UNREAD_FOLDERS.includes(basename(name))) {
      this.unread.push(`${name}/`);
    } else {
      for (const child of namesIn(path).sort())
        this.add(`${path}/${child}`, name === '' ? child : `${name}/${child}`, [...above, real]);
    }
  }

  async hash(): Promise<void> {
    const all = [...this.distinct.values()];
    const large = all.filter(({ file }) => file.bytes > LARGE_BYTES);
    for (const { path, file } of all)
      if (file.bytes <= LARGE_BYTES) file.digest = (await readDigest({ path }))?.digest;
    const readings = await readDigests(large.map(({ path }) => ({ path })));
    large.forEach(({ file }, index) => (file.digest = readings[index]?.digest));
  }
}

export function requireSubject(path: string): Given['kind'] {
  const stats = path === '' ? undefined : statIfPresent(path);
  if (stats?.isFile()) return 'file';
  if (stats?.isDirectory()) return 'folder';
  throw new TritiumError('input', `--subject ${path} is not a file or folder; check the path`);
}

export async function readGiven(typed: string): Promise<Given> {
  const kind = requireSubject(typed);
  const path = (kind === 'folder' ? snapshotIn(typed) : undefined) ?? typed;
  const reader = new Reader();
  reader.add(path, '', []);
  await reader.hash();
  return { path, kind, files: reader.files, unread: reader.unread };
}
