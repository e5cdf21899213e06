/** Writes a checkout: all of it or nothing, and nothing outside its folder. */
import { randomBytes } from 'node:crypto';
import {
  chmodSync,
  constants,
  copyFileSync,
  mkdirSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join, posix } from 'node:path';
import { TritiumError } from '../../errors.js';
import type { Manifest } from '../../events/sources.js';
import { writeOrigins } from '../../plan/origins.js';
import { displayPath, onDisk } from '../../platform/files/names.js';
import { contains, entryExists, namesIn } from '../../platform/files/paths.js';
import { digestFile } from '../../platform/hashing/digest.js';
import { isFolder, PRIVATE_FOLDER } from '../../platform/run-folder.js';
import type { ContentStore } from '../../store/content-store.js';
import { restoreFile } from '../../store/restore.js';
import type { Contents } from './contents.js';

/** Holds the inputs that the plan names by absolute path, each under that path. */
const ABSOLUTE_INPUTS = join(PRIVATE_FOLDER, 'absolute');

/** Gives each path of a plan a place in the checkout. */
export class Layout {
  /** The deepest folder that holds every relative path, so that `../lib` stays beside the plan's folder. */
  private readonly top: string;

  /** `paths` are relative to `base`, or absolute. */
  constructor(
    private readonly base: string,
    paths: readonly string[],
  ) {
    const [first = base, ...rest] = paths
      .filter((path) => !posix.isAbsolute(path))
      .map((path) => posix.resolve(base, /^(\.\.(\/|$))*/.exec(posix.join(path))?.[0] ?? ''));
    this.top = rest.reduce((top, folder) => (contains(top, folder) ? top : folder), first);
  }

  /** The result is relative to the checkout. */
  placeOf(path: string): string {
    if (posix.isAbsolute(path)) return join(ABSOLUTE_INPUTS, posix.resolve(path));
    const place = posix.relative(this.top, posix.resolve(this.base, path));
    if (contains('..', place))
      throw new TritiumError('altered', `the run's sources list ${displayPath(path)}, which is in no input`);
    return place || '.';
  }
}

export interface Checkout {
  readonly run: string;
  readonly layout: Layout;
  readonly planFile: { readonly path: string; readonly text: string };
  readonly contents: Contents;
  readonly manifest: Pick<Manifest, 'folders' | 'links'>;
  /** The working trees that the plan's folder is to stand for. */
  readonly origins: readonly string[];
}

async function fill(folder: string, store: ContentStore, checkout: Checkout): Promise<void> {
  const { layout, planFile, contents, manifest, origins } = checkout;
  const place = (path: string): string => join(folder, layout.placeOf(path));
  const links = [...manifest.links.map(({ path, link }) => ({ path, to: link })), ...contents.linked];
  const parents = [planFile, ...contents.stored, ...contents.found, ...links].map(({ path }) =>
    dirname(place(path)),
  );
  const linked = contents.linked.map(({ path }) => path);
  const isBehindLink = (path: string): boolean => linked.some((each) => contains(each, path));
  const folders = manifest.folders.filter(({ path }) => !isBehindLink(path));
  // Every folder is made before any link, so that nothing is written through one.
  for (const each of new Set([...parents, ...folders.map(({ path }) => place(path))]))
    mkdirSync(onDisk(each), { recursive: true });
  if (origins.length > 0) writeOrigins(place('.'), checkout.run, origins);
  for (const file of contents.stored) await restoreFile(store, file, place(file.path));
  for (const { path, digest, from } of contents.found) {
    copyFileSync(onDisk(from), onDisk(place(path)), constants.COPYFILE_EXCL);
    if ((await digestFile(place(path))) !== digest)
      throw new TritiumError('input', `${displayPath(from)} changed while it was copied; repeat the command`);
  }
  // The plan file may be an input too.
  if (!entryExists(place(planFile.path))) writeFileSync(place(planFile.path), planFile.text);
  for (const { path, to } of links) symlinkSync(onDisk(to), onDisk(place(path)));
  for (const { path, mode } of folders) chmodSync(onDisk(place(path)), mode | constants.S_IRWXU);
}

/** `output` is missing or an empty folder. An empty one is kept, since it may be a mount point or a shell's current folder. */
export async function writeCheckout(output: string, store: ContentStore, checkout: Checkout): Promise<void> {
  const exists = isFolder(output);
  const temporary = join(
    exists ? output : dirname(output),
    `.checkout.tmp-${randomBytes(6).toString('hex')}`,
  );
  mkdirSync(temporary);
  try {
    await fill(temporary, store, checkout);
    if (!exists) return renameSync(temporary, output);
    for (const name of namesIn(temporary))
      renameSync(onDisk(join(temporary, name)), onDisk(join(output, name)));
  } finally {
    rmSync(temporary, { recursive: true, force: true });
  }
}
