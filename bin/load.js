import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';

const root = new URL('..', import.meta.url);

/** In a clone, `npm install --ignore-scripts` leaves no dist/, and an auditor with no C++ compiler installs so. */
export async function load(entry) {
  const module = new URL(`dist/${entry}`, root);
  if (!existsSync(module)) {
    console.error('tritium: dist/ is not built yet, so tsc is run first');
    const { spawnSync } = await import('node:child_process');
    const tsc = fileURLToPath(new URL('node_modules/typescript/bin/tsc', root));
    if (existsSync(tsc))
      spawnSync(process.execPath, [tsc, '--noCheck'], { cwd: root, stdio: ['ignore', 2, 2] });
    if (!existsSync(module)) {
      console.error(`tritium: that failed; run \`npm ci\` in ${fileURLToPath(root)}`);
      process.exit(6);
    }
  }
  // Where Node can require a module, that is quicker than its asynchronous loader.
  return process.features.require_module ? createRequire(root)(fileURLToPath(module)) : import(module);
}
