import { rmSync } from './fs.js';

export * from 'node:fs/promises';

export async function rm(path) {
  rmSync(path);
}
