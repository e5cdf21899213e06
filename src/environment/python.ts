/** Describes a Python from the files of its installation, without starting it. */
import { basename, dirname, join, resolve } from 'node:path';
import type { Python } from '../events/environment.js';
import { headOf, listFolder, realPath, statsOf } from './files.js';
import { readSiteFolder, type Package, type SiteFolder } from './packages.js';
import type { Shell } from './shell-state.js';

export interface Installation {
  readonly python: Python;
  /** The wall time at which its packages last changed. */
  readonly changedAt: number;
}

/** The folder under `lib` that holds the standard library, such as `python3.12`. */
function libraryName(binary: string, prefix: string): string | undefined {
  const pattern = /^(?:python|pypy)\d\.\d+t?/;
  return (
    pattern.exec(basename(binary))?.[0] ??
    listFolder(join(prefix, 'lib')).findLast((name) => pattern.test(name))
  );
}

/** The installation's own files come first, since pyvenv.cfg keeps the version from before an upgrade. */
function versionOf(base: string, library: string, config: string): string {
  const header = headOf(join(base, 'include', library, 'patchlevel.h')) ?? '';
  return (
    /#define PY_VERSION\s+"([\w.+]+)"/.exec(header)?.[1] ??
    /^version(?:_info)?\s*=\s*(\d+\.\d+\.\d+)/m.exec(config)?.[1] ??
    library.replace(/^\D+/, '')
  );
}

function siteFolders(prefix: string, library: string): string[] {
  return ['lib', 'lib64'].map((lib) => join(prefix, lib, library, 'site-packages'));
}

/** The user's packages and then the installation's, including the places that Debian and Fedora add. */
function sharedSiteFolders(base: string, library: string, { variables }: Shell): string[] {
  const user = variables.PYTHONUSERBASE ?? (variables.HOME && join(variables.HOME, '.local'));
  const distribution = [
    `/usr/local/lib/${library}/dist-packages`,
    '/usr/lib/python3/dist-packages',
    ...siteFolders('/usr/local', library),
  ];
  return [
    ...(user && !variables.PYTHONNOUSERSITE ? siteFolders(user, library) : []),
    ...(base === '/usr' ? distribution : []),
    ...siteFolders(base, library),
  ];
}

/** The first folder that has a package decides its version, as in an import. */
function collectPackages(sites: readonly SiteFolder[]): Pick<Python, 'packages' | 'editable'> {
  const found = new Map<string, Package>();
  for (const each of sites.flatMap(({ packages }) => packages)) {
    const earlier = found.get(each.name);
    if (!earlier || (earlier.version === 'unknown' && each.isEditable)) found.set(each.name, each);
  }
  const all = [...found.values()];
  return {
    packages: Object.fromEntries(all.map(({ name, version }) => [name, version])),
    editable: all.flatMap(({ name, isEditable }) => (isEditable ? name : [])).sort(),
  };
}

/** Returns undefined if no Python is installed around `executable`, whose links must be left unresolved. */
export function readInstallation(executable: string, shell: Shell): Installation | undefined {
  const binary = realPath(executable);
  const venv = [dirname(dirname(executable)), dirname(executable)].find((folder) =>
    statsOf(join(folder, 'pyvenv.cfg')),
  );
  const config = (venv && headOf(join(venv, 'pyvenv.cfg'))) ?? '';
  // The binary of a virtual environment may be a copy, so its config names the installation.
  const base = dirname(realPath(/^home\s*=\s*(\/.*)/m.exec(config)?.[1] ?? dirname(binary)));
  const prefix = realPath(venv ?? base);
  const library = libraryName(binary, prefix);
  if (library === undefined) return undefined;
  const isShared = venv === undefined || /^include-system-site-packages\s*=\s*true/im.test(config);
  const installed = [
    ...(venv === undefined ? [] : siteFolders(prefix, library)),
    ...(isShared ? sharedSiteFolders(base, library, shell) : []),
  ];
  const searched = (shell.variables.PYTHONPATH ?? '').split(':').filter((entry) => entry !== '');
  const sites = [
    ...searched.flatMap((entry) => readSiteFolder(resolve(shell.folder, entry)) ?? []),
    ...installed
      .flatMap((folder) => readSiteFolder(folder) ?? [])
      .flatMap((site) => [site, ...site.added.flatMap((folder) => readSiteFolder(folder) ?? [])]),
  ];
  const withPackages = sites.filter(({ packages }) => packages.some(({ isEditable }) => !isEditable));
  return {
    python: { prefix, version: versionOf(base, library, config), ...collectPackages(sites) },
    changedAt: Math.max(0, ...withPackages.map(({ changedAt }) => changedAt)),
  };
}
