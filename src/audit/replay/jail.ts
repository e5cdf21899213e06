/** Runs a bundle's commands where they see only a scratch folder and the auditor's programs, with no network. */
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { delimiter, dirname, isAbsolute, join, resolve } from 'node:path';
import { TritiumError } from '../../errors.js';
import { contains, namesIn, pathIdentity, statIfPresent } from '../../platform/files/paths.js';
import { builtPath, packagePath } from '../../platform/installation.js';
import { environmentFolder } from '../../platform/python-environments.js';
import { isFolder } from '../../platform/run-folder.js';

const SYSTEM_FOLDERS = ['/bin', '/etc', '/lib', '/lib32', '/lib64', '/nix/store', '/sbin', '/sys', '/usr'];
/** No other variable goes in, since any may hold a token. */
const PASSED_ON =
  /^(USER|LOGNAME|LANG|LC_\w+|TZ|CUDA_VISIBLE_DEVICES|TRITIUM_ENGINE_PYTHON|LD_LIBRARY_PATH)$/;
const CANNOT_ISOLATE_STATUS = 125;
const PYTHON_PLACES =
  'import site, sys; print(sys.executable, sys.prefix, sys.base_prefix, site.getusersitepackages(), sep="\\n")';

/** Where the replay's own home is in the jail. */
export const JAIL_HOME = '/.tritium-replay';

/** A file or folder of the auditor's, and where the jail has it. */
export interface Mount {
  readonly source: string;
  readonly target: string;
}

/** What the jail has of this machine. */
export interface Toolset {
  /** Shown read-only, each at its own path. */
  readonly folders: readonly string[];
  readonly variables: Readonly<Record<string, string>>;
}

/** The interpreter that `python3` starts, and then the folders of its packages. It is empty if there is none. */
function pythonPlaces(): string[] {
  const { status, stdout } = spawnSync('python3', ['-I', '-c', PYTHON_PLACES], { encoding: 'utf8' });
  return status === 0 ? stdout.trim().split('\n') : [];
}

/** tritium's files, and Node's. A project's own install has the dependencies beside the package. */
function installation(): string[] {
  const own = resolve(packagePath(''));
  const modules = /^.*?\/node_modules(?=\/)/.exec(own)?.[0];
  const node = dirname(process.execPath);
  return [modules ?? own, packagePath('node_modules'), node, join(node, '../lib')];
}

/** `isRecipe` adds the Python environments that `tritium setup` has made. */
export function findToolset(isRecipe: boolean): Toolset {
  const [python, ...packages] = pythonPlaces();
  const listed = (name: string): string[] => (process.env[name] ?? '').split(delimiter).filter(isAbsolute);
  // A version manager's shim needs files that the jail does not have, so the interpreter's own folder comes first.
  const path = [...(python ? [dirname(python)] : []), ...listed('PATH')];
  const environments = environmentFolder('');
  const made = isRecipe && isFolder(environments) ? namesIn(environments) : [];
  const wanted = [
    ...[...SYSTEM_FOLDERS, ...installation(), ...path, ...listed('LD_LIBRARY_PATH'), ...packages],
    ...made.map((name) => join(environments, name)),
  ].flatMap((folder) => [resolve(folder), pathIdentity(folder)]);
  const home = pathIdentity(homedir());
  const all = [...new Set(wanted)].filter((each) => isFolder(each) && !contains(pathIdentity(each), home));
  const passed = Object.entries(process.env).filter(([name]) => PASSED_ON.test(name));
  return {
    folders: all.filter((folder) => !all.some((other) => other !== folder && contains(other, folder))).sort(),
    variables: {
      ...(Object.fromEntries(passed) as Record<string, string>),
      PATH: path.join(delimiter),
      HOME: homedir(),
      TRITIUM_ENVIRONMENTS: environments,
      TRITIUM_HOME: JAIL_HOME,
    },
  };
}

export class Jail {
  private readonly mounts: string[] = [];

  /**
   * `root` becomes the jail's `/`, so a run's files can be at the paths that they first had. The jail also has `root` at
   * its own path. Make the jail before anything from the bundle is written there, so that no link can misplace a mount.
   */
  constructor(
    readonly root: string,
    home: string,
    private readonly toolset: Toolset,
    extra: readonly Mount[],
  ) {
    for (const folder of ['/dev', '/proc', '/tmp', homedir()])
      mkdirSync(join(root, folder), { recursive: true });
    this.mount('rw', { source: root, target: root });
    this.mount('rw', { source: home, target: JAIL_HOME });
    for (const folder of toolset.folders) this.mount('ro', { source: folder, target: folder });
    for (const mount of extra) this.mount('ro', mount);
  }

  /** Throws unless the command was isolated and ran to its end. `show` gets what it prints. */
  async run(command: readonly string[], show: (text: string) => void): Promise<void> {
    const child = spawn(builtPath('tritium-guard'), ['--jail', this.root, ...this.mounts, '--', ...command], {
      env: this.toolset.variables,
      stdio: ['ignore', 'ignore', 'pipe'],
    });
    let said = '';
    child.stderr.setEncoding('utf8').on('data', (text: string) => show((said = text)));
    const stop = (): void => void child.kill('SIGKILL');
    process.on('SIGINT', stop).on('SIGTERM', stop);
    const [status] = (await once(child, 'close')) as [number | null];
    process.off('SIGINT', stop).off('SIGTERM', stop);
    if (status === null) throw new TritiumError('stopped', 'the replay was stopped');
    if (status !== CANNOT_ISOLATE_STATUS) return;
    throw new TritiumError(
      'unestablished',
      `a bundle's commands run only in isolation, which this machine refuses (${said.trim()}); \`tritium doctor\` says how to allow user namespaces`,
    );
  }

  private mount(access: 'ro' | 'rw', { source, target }: Mount): void {
    const isBehindRoot = target !== this.root && contains(this.root, target);
    const point = isBehindRoot ? target : join(this.root, target);
    const isFile = statIfPresent(source)?.isDirectory() === false;
    mkdirSync(isFile ? dirname(point) : point, { recursive: true });
    if (isFile) writeFileSync(point, '');
    this.mounts.push(access, source, target);
  }
}
