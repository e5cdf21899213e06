import { createHash } from 'node:crypto';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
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

let build: string | undefined;

/**
 * Returns the version with a digest of the installed JavaScript, such as `0.1.0+3f9c2a61d0b4`, which tells apart
 * two builds of one version. The first call fixes it, so a daemon that outlives an upgrade still names its own code.
 */
export function buildVersion(): string {
  if (build !== undefined) return build;
  const hash = createHash('sha256');
  const files = readdirSync(packagePath('dist'), { recursive: true, encoding: 'utf8' });
  for (const file of files.filter((name) => name.endsWith('.js')).sort())
    hash.update(readFileSync(packagePath(`dist/${file}`)));
  return (build = `${packageVersion()}+${hash.digest('hex').slice(0, 12)}`);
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
