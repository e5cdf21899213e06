/** Module hooks that hand the built product a stand-in for each thing through which it reaches the world. */
const DIST = new URL('../../dist/', import.meta.url).href;

const STAND_INS = new Map(
  Object.entries({
    'node:fs': 'fs',
    'node:fs/promises': 'fs-promises',
    'node:child_process': 'child-process',
    'node:crypto': 'crypto',
    'node:timers/promises': 'timers',
    'better-sqlite3': 'sqlite',
    chokidar: 'chokidar',
    [`${DIST}platform/os.js`]: 'os',
    [`${DIST}platform/children.js`]: 'children',
    [`${DIST}platform/clock.js`]: 'clock',
    [`${DIST}platform/hashing/digest.js`]: 'hashing',
    [`${DIST}platform/hashing/digest-cache.js`]: 'digest-cache',
    [`${DIST}environment/probe.js`]: 'environment',
    [`${DIST}recipes/index.js`]: 'recipes',
    [`${DIST}daemon/server.js`]: 'server',
    [`${DIST}daemon/run/probe.js`]: 'probe',
  }).map(([real, name]) => [real, new URL(`stand-ins/${name}.js`, import.meta.url).href]),
);

export function resolve(specifier, context, next) {
  if (!context.parentURL?.startsWith(DIST)) return next(specifier, context);
  const wanted = specifier.startsWith('.') ? new URL(specifier, context.parentURL).href : specifier;
  return next(STAND_INS.get(wanted) ?? specifier, context);
}
