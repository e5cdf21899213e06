import { dirname } from 'node:path';
import { TritiumError } from '../../errors.js';
import { entryExists, pathIdentity } from '../../platform/files/paths.js';
import { isFolder } from '../../platform/run-folder.js';

/** Returns the absolute path of an `--output`, and refuses one that exists or has no parent folder. */
export function newPath(output: string): string {
  const path = pathIdentity(output);
  if (entryExists(path))
    throw new TritiumError('input', `${output} exists; choose another --output, or remove it`);
  if (!isFolder(dirname(path)))
    throw new TritiumError(
      'input',
      `${dirname(path)} is not a folder; create it, or choose another --output`,
    );
  return path;
}
