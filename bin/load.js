// The files in bin/ use only syntax that Node 12 can parse, so that an old Node reaches the version check.
import { createRequire } from 'module';
import { nodeProblem } from './node-version.js';
import { openPack } from './pack.js';

// Importing a built-in module would also load all that it exports lazily.
const require = createRequire(import.meta.url);
const { existsSync } = require('fs');
const { fileURLToPath } = require('url');

const root = new URL('..', import.meta.url);
const UNESTABLISHED = 6;
/** These Node versions can require() an ES module, but print a warning each time. */
const WARNS_ON_REQUIRE = /^(22\.12|23\.[0-4])\./;

function refuse(program, message) {
  console.error(`${program}: ${message}`);
  process.exit(UNESTABLISHED);
}

/** Builds dist/. An auditor with no C++ compiler installs a clone with `--ignore-scripts`, which skips that. */
async function compile(program, module) {
  console.error(`${program}: dist/ is not built yet, so tsc is run first`);
  const { spawnSync } = await import('child_process');
  const tsc = fileURLToPath(new URL('node_modules/typescript/bin/tsc', root));
  if (existsSync(tsc))
    spawnSync(process.execPath, [tsc, '--noCheck'], { cwd: root, stdio: ['ignore', 2, 2] });
  if (!existsSync(module)) refuse(program, `that failed; run \`npm ci\` in ${fileURLToPath(root)}`);
}

/** With `isPacked`, the entry's modules are in dist/status.pack, if that has been built. */
export async function start(program, entry, isPacked = false) {
  const problem = nodeProblem(process.versions.node);
  if (problem) refuse(program, problem);
  const module = new URL(`dist/${entry}`, root);
  if (!existsSync(module)) await compile(program, module);
  // require() is faster than the asynchronous loader.
  const canRequire = process.features.require_module && !WARNS_ON_REQUIRE.test(process.versions.node);
  const loadUrl = (url) => (canRequire ? require(fileURLToPath(url)) : import(url));
  const load = (isPacked && canRequire && openPack()) || ((name) => loadUrl(new URL(`dist/${name}`, root)));
  (await load('platform/address-space.js')).removeCostlyWasm();
  const { main } = await load(entry);
  // Without top-level await, Node would exit with 0 if main() never settled.
  const hanging = () => refuse(program, 'it exited with its work unfinished; please report this bug');
  process.once('beforeExit', hanging);
  await main(process.argv);
  process.off('beforeExit', hanging);
}
