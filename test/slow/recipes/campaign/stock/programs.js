import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';

/** Gives what a stock program prints, and throws if it fails. */
export async function stock(program, ...args) {
  const env = { ...process.env, OMP_NUM_THREADS: '1', TOKENIZERS_PARALLELISM: 'false' };
  return (await promisify(execFile)(program, args, { env, maxBuffer: 1 << 28 })).stdout;
}

export function python(script, ...args) {
  return stock('python', join(import.meta.dirname, script), ...args);
}
