/** What the tests of sampling share. */
import { execFileSync } from 'node:child_process';
import { mkdirSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

export const [MIB, GIB] = [2 ** 20, 2 ** 30];
export const HOLD = fileURLToPath(new URL('hold.py', import.meta.url));

/** Compiles the stand-in for NVML, and returns the variables under which a guard loads it. */
export function mockNvml(box) {
  mkdirSync(box.path('lib'));
  const source = fileURLToPath(new URL('nvml.cc', import.meta.url));
  execFileSync('c++', ['-std=c++20', '-shared', '-fPIC', '-o', box.path('lib/libnvidia-ml.so.1'), source]);
  return { LD_LIBRARY_PATH: box.path('lib') };
}

export function samplerOf(box) {
  return box.processes().find(({ command }) => command.startsWith('sampler '));
}
