// Compiles src/. npm runs this in a clone, and in its own clone of a git URL.
import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';

const TSC = 'node_modules/typescript/bin/tsc';

// A global install from git gives its clone no devDependencies.
if (!existsSync(TSC)) {
  const here = ['--global=false', '--location=project', '--prefix', '.'];
  execFileSync('npm', ['ci', ...here, '--include=dev', '--ignore-scripts'], { stdio: ['ignore', 2, 2] });
}
process.exitCode = spawnSync(process.execPath, [TSC], { stdio: 'inherit' }).status ?? 1;
