// Loading a hundred modules is most of the time of `status` and `runs`, so scripts/status/pack.js joins and compiles them.
import { createRequire } from 'module';

const require = createRequire(import.meta.url);
const { readFileSync, statSync } = require('fs');
const { posix } = require('path');
const DIST = new URL('../dist/', import.meta.url);
export const PACK = new URL('status.pack', DIST);

/** V8 does not notice code from another build of its own version, which may crash it. */
export function nodeBuild() {
  return `${process.version} ${process.arch} ${statSync(process.execPath).size}`;
}

/** Undefined unless there is a pack, and it was made from the files that are in dist/ now. */
function readPack() {
  try {
    const bytes = readFileSync(PACK);
    let at = bytes.indexOf('\n') + 1;
    const { node, names, sizes } = JSON.parse(bytes.subarray(0, at));
    const [script, code, ...sources] = sizes.map((size) => bytes.subarray(at, (at += size)));
    const folder = require('url').fileURLToPath(DIST);
    if (!names.every((name, index) => readFileSync(folder + name).equals(sources[index]))) return undefined;
    return { script: script.toString(), cachedData: node === nodeBuild() ? code : undefined };
  } catch {
    return undefined;
  }
}

/** Returns a function that loads a module of dist/ from the pack, or undefined if that cannot be used. */
export function openPack() {
  const pack = readPack();
  if (!pack) return undefined;
  const { Script } = require('vm');
  const functions = new Script(pack.script, { cachedData: pack.cachedData }).runInThisContext();
  const loaded = new Map();
  return function load(name) {
    if (!loaded.has(name)) {
      loaded.set(name, {});
      const resolve = (path) =>
        path[0] === '.' ? load(posix.join(posix.dirname(name), path)) : require(path);
      functions[name](loaded.get(name), resolve, DIST.href + name);
    }
    return loaded.get(name);
  };
}
