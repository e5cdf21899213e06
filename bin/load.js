// An old Node must get as far as being told so. These files therefore keep to what Node 12 can parse.
import { existsSync } from 'fs';
import { createRequire } from 'module';
import { fileURLToPath } from 'url';
import { nodeProblem } from './node-version.js';

const root = new URL('..', import.meta.url);
const UNESTABLISHED = 6;
/** These can require a module, but warn of it at every start. */
const WARNS_OF_REQUIRE = /^(22\.12|23\.[0-4])\./;

function refuse(program, message) {
  console.error(`${program}: ${message}`);
  process.exit(UNESTABLISHED);
}

/** In a clone, `npm install --ignore-scripts` leaves no dist/, and an auditor with no C++ compiler installs so. */
async function compile(program, module) {
  console.error(`${program}: dist/ is not built yet, so tsc is run first`);
  const { spawnSync } = await import('child_process');
  const tsc = fileURLToPath(new URL('node_modules/typescript/bin/tsc', root));
  if (existsSync(tsc))
    spawnSync(process.execPath, [tsc, '--noCheck'], { cwd: root, stdio: ['ignore', 2, 2] });
  if (!existsSync(module)) refuse(program, `that failed; run \`npm ci\` in ${fileURLToPath(root)}`);
}

export async function start(program, entry) {
  const problem = nodeProblem(process.versions.node);
  if (problem) refuse(program, problem);
  const module = new URL(`dist/${entry}`, root);
  if (!existsSync(module)) await compile(program, module);
  // Where Node can require a module, that is quicker than its asynchronous loader.
  const canRequire = process.features.require_module && !WARNS_OF_REQUIRE.test(process.versions.node);
  const load = (url) => (canRequire ? createRequire(root)(fileURLToPath(url)) : import(url));
  (await load(new URL('dist/platform/address-space.js', root))).removeCostlyWasm();
  const { main } = await load(module);
  // With no top-level await, Node would call it a success if the work were left hanging.
  const hanging = () => refuse(program, 'it ended with its work unfinished; please report this defect');
  process.once('beforeExit', hanging);
  await main(process.argv);
  process.off('beforeExit', hanging);
}
