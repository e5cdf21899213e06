/** What the tests of sampling share. */
import { execFile } from 'node:child_process';
import { mkdirSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

export const [MIB, GIB] = [2 ** 20, 2 ** 30];
export const HOLD = fileURLToPath(new URL('hold.py', import.meta.url));

/** Compiles the stand-in for NVML, and returns the variables under which a guard loads it. */
export async function mockNvml(box) {
  mkdirSync(box.path('lib'));
  const source = fileURLToPath(new URL('nvml.cc', import.meta.url));
  await promisify(execFile)('c++', [
    '-std=c++20',
    '-shared',
    '-fPIC',
    '-o',
    box.path('lib/libnvidia-ml.so.1'),
    source,
  ]);
  return { LD_LIBRARY_PATH: box.path('lib') };
}

/** Shell text for a guard's own command, which waits for the sampler and leaves its pid in `$pid`. */
export const FIND_SAMPLER = `while :; do for pid in $(cat /proc/$PPID/task/$PPID/children); do
  grep -qsx sampler /proc/$pid/comm && break 2; done; sleep 0.05; done`;

export function samplerOf(box) {
  return box.processes().find(({ command }) => command.startsWith('sampler '));
}
