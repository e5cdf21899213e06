/** The folder of outside corpora and public vectors, which a slow suite takes as its argument. */
import { existsSync } from 'node:fs';
import { resolve } from 'node:path';

export function dataFile(...names) {
  const path = resolve(process.argv[2] ?? '', 'data', ...names);
  if (!existsSync(path))
    throw new Error(`${path} is missing; name the folder that holds data/: ava -- FOLDER`);
  return path;
}
