import { existsSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';
import { errorCode, errorMessage, TritiumError } from '../errors.js';

/** A file that ships with this package. */
export function packagePath(relative: string): string {
  return fileURLToPath(new URL(`../../${relative}`, import.meta.url));
}

export function packageVersion(): string {
  return (JSON.parse(readFileSync(packagePath('package.json'), 'utf8')) as { version: string }).version;
}

/** A product of binding.gyp. It is absent after an install that ran no scripts. */
export function builtPath(name: string): string {
  const path = packagePath(`build/Release/${name}`);
  if (existsSync(path)) return path;
  throw new TritiumError(
    'unestablished',
    `${path} was not built; install a C++ compiler, make and python3, then run \`npm run install\` in ${packagePath('')}`,
  );
}

/** What a failure to load an addon means, if it is one. `rebuild` says how to build it again. */
function unloadable(error: unknown, name: string, rebuild: string): unknown {
  if (errorCode(error) !== 'ERR_DLOPEN_FAILED') return error;
  const cause = /NODE_MODULE_VERSION|did not self-register|undefined symbol: _ZN(2v8|4node)/.test(
    errorMessage(error),
  )
    ? `was built for another Node than this one, ${process.version}; go back to that Node, or`
    : `cannot be loaded (${errorMessage(error).replace(/\s+/g, ' ')});`;
  return new TritiumError('unestablished', `${name} ${cause} run ${rebuild}`);
}

export function loadAddon(name: string): unknown {
  try {
    return createRequire(import.meta.url)(builtPath(`${name}.node`));
  } catch (error) {
    throw unloadable(error, `the addon ${name}`, `\`npm run install\` in ${packagePath('')}`);
  }
}

/** SQLite's addon is absent after an install that ran no scripts and, unlike ours, fits one major version of Node. */
export function asSqliteAddonFailure(error: unknown): unknown {
  const manifest = createRequire(import.meta.url).resolve('better-sqlite3/package.json');
  const owner = manifest.slice(0, manifest.lastIndexOf('/node_modules/'));
  const rebuild = `\`npm rebuild better-sqlite3\` in ${owner}`;
  if (!errorMessage(error).includes('locate the bindings file'))
    return unloadable(error, 'better-sqlite3', rebuild);
  return new TritiumError(
    'unestablished',
    `better-sqlite3 was not built; install a C++ compiler, make and python3, then run ${rebuild}. Without them only bundles can be read`,
  );
}
