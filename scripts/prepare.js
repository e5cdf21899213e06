// Compiles src/. npm runs this in a clone, and in its own clone of a git URL.
import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';

const TSC = 'node_modules/typescript/bin/tsc';

/** Standard output is left to `npm pack --json`. */
function run(command, ...words) {
  const { status } = spawnSync(command, words, { stdio: ['ignore', 2, 2] });
  if (status !== 0) process.exit(status ?? 1);
}

if (existsSync(TSC)) {
  run(process.execPath, TSC);
} else {
  // A global install from git gives its clone no devDependencies.
  run('npm', 'ci', '--global=false', '--location=project', '--prefix=.', '--include=dev', '--ignore-scripts');
  run(process.execPath, TSC, '--noCheck');
}
