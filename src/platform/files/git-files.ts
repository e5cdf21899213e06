/** Asks git which files of a folder it ignores. */
import { spawnSync } from 'node:child_process';
import { errorCode, TritiumError } from '../../errors.js';
import { decodeName, isUtf8Path, onDisk } from './names.js';
import { contains, entryExists } from './paths.js';

/** A file's times may lag the clock by this much. */
const CLOCK_TICK_MS = 10;

/** Returns git's output, or undefined if it answers "no", is not installed, or finds no repository. */
function git(folder: string, words: readonly string[], input?: Buffer): Buffer | undefined {
  // A git hook that runs tritium has variables that name its own repository and index.
  const inherited = Object.entries(process.env).filter(([name]) => !/^GIT_(?!CONFIG|CEILING)/.test(name));
  const { error, status, stdout, stderr } = spawnSync('git', ['-c', 'core.fsmonitor=false', ...words], {
    cwd: folder,
    env: { ...Object.fromEntries(inherited), LC_ALL: 'C' },
    input,
    maxBuffer: Infinity,
  });
  if (errorCode(error) === 'ENOENT') return undefined;
  if (error && errorCode(error) !== 'EPIPE') throw error;
  if (status === 0) return stdout;
  if (status === 1 || /not a git repository|must be run in a work tree/.test(String(stderr)))
    return undefined;
  throw new TritiumError(
    'input',
    `git cannot say what it ignores in ${folder} (${String(stderr).trim().replace(/\s+/g, ' ')}); make \`git status\` work there, or name the inputs in place of \`.\``,
  );
}

function mayBeInRepository(folder: string): boolean {
  for (let end = folder.length; end >= 0; end = end === 0 ? -1 : folder.lastIndexOf('/', end - 1))
    if (entryExists(`${folder.slice(0, end)}/.git`)) return true;
  return false;
}

/** Each path that git does not ignore, with whether it is tracked. A folder maps to null. */
type Shown = Map<string, boolean | null>;

/** Undefined where git ignores nothing. A folder that an outer repository ignores is in no repository. */
function listShown(folder: string): Shown | undefined {
  if (!isUtf8Path(folder) || !mayBeInRepository(folder)) return undefined;
  if (!entryExists(`${folder}/.git`) && git(folder, ['check-ignore', '--no-index', folder])) return undefined;
  const output = git(folder, ['ls-files', '-z', '-t', '--cached', '--others', '--exclude-standard']);
  if (!output) return undefined;
  const shown: Shown = new Map();
  for (const line of output.toString('latin1').split('\0').slice(0, -1)) {
    const name = /[\x80-\xff]/.test(line) ? decodeName(Buffer.from(line, 'latin1')) : line;
    const path = name.slice(2).replace(/\/$/, '');
    shown.set(path, !line.startsWith('?'));
    for (let end = path.lastIndexOf('/'); end > 0; end = path.lastIndexOf('/', end - 1))
      shown.set(path.slice(0, end), null);
  }
  return shown;
}

/** What git says of the files in one folder, which it lists once. Paths are relative, without a final slash. */
export class GitFiles {
  private readonly shown: Shown | undefined;
  /** Submodules and other repositories inside this one, which have their own rules. */
  private readonly inner = new Map<string, GitFiles | undefined>();
  /** The ignored paths that are newer than the list, each of which git was asked about. */
  private readonly newerIgnored = new Set<string>();
  private readonly listedAt = Date.now();

  /** `folder` is absolute, with its links resolved. */
  constructor(private readonly folder: string) {
    this.shown = listShown(folder);
  }

  /** False where git ignores nothing, since it has no say here. */
  get isRepository(): boolean {
    return this.shown !== undefined;
  }

  trackedUnder(folder: string): string[] {
    return [...(this.shown ?? [])].flatMap(([path, isTracked]) =>
      isTracked && contains(folder, path) ? path : [],
    );
  }

  isTracked(path: string): boolean {
    const [owner, rest] = this.ownerOf(path);
    return owner?.shown?.get(rest) === true;
  }

  /** Whether git ignores the file, or all that the folder holds. `changedAt` is its ctime, if it exists. */
  isIgnored(path: string, isFolder: boolean, changedAt = Infinity): boolean {
    const [owner, rest] = this.ownerOf(path);
    if (!owner?.shown || owner.shown.has(rest)) return false;
    if (changedAt < owner.listedAt - CLOCK_TICK_MS || owner.newerIgnored.has(rest)) return true;
    const input = Buffer.from(onDisk(`./${rest}${isFolder ? '/' : ''}`));
    if (git(owner.folder, ['check-ignore', '-z', '--stdin'], input)) owner.newerIgnored.add(rest);
    else owner.shown.set(rest, isFolder ? null : false);
    return !owner.shown.has(rest);
  }

  /** Returns the repository whose rules apply, and the path within it. None applies behind a link. */
  private ownerOf(path: string): [GitFiles | undefined, string] {
    for (let end = path.indexOf('/'); end > 0; end = path.indexOf('/', end + 1)) {
      const above = path.slice(0, end);
      // git lists a link or an inner repository as a file.
      if (this.shown && typeof this.shown.get(above) !== 'boolean') continue;
      const folder = `${this.folder}/${above}`;
      if (!this.inner.has(above))
        this.inner.set(above, entryExists(`${folder}/.git`) ? new GitFiles(folder) : undefined);
      const inner = this.inner.get(above);
      if (inner) return inner.ownerOf(path.slice(end + 1));
      if (this.shown) return [undefined, path];
    }
    return [this, path];
  }
}
