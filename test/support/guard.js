/** Runs the guard alone, with no daemon. */
import { closeSync, mkdirSync } from 'node:fs';
import { tryLock } from '../../dist/platform/files/locks.js';
import { builtPath } from '../../dist/platform/installation.js';

export const words = (flag, list) => list.flatMap((word) => [flag, word]);
export const shell = (flag, script) => words(flag, ['/bin/sh', '-c', script]);

/**
 * Starts the guard as the daemon does, with a lock that only it holds, and optionally `under` another program.
 * `record` settles when it exits.
 */
export function guard(box, flags, { under = [], env } = {}) {
  mkdirSync(box.path('launch'), { recursive: true });
  const lock = tryLock(box.path('launch/lock'));
  const [program, ...args] = [...under, builtPath('tritium-guard'), '--folder', 'launch', ...flags];
  const started = box.spawn(program, args.map(String), { env, stdio: ['ignore', 'pipe', 'pipe', lock] });
  closeSync(lock);
  return {
    ...started,
    signal: (name) => process.kill(JSON.parse(box.read('launch/start.json')).pid, name),
    record: () => started.done.then(() => JSON.parse(box.read('launch/exit.json'))),
  };
}
