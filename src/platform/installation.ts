import { existsSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';
import { TritiumError } from '../events/errors.js';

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

export function loadAddon(name: string): unknown {
  return createRequire(import.meta.url)(builtPath(`${name}.node`));
}
