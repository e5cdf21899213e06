/** Sorts a run's inputs into sources and data. */
import { isCodeOrConfigFile } from '../store/manifest.js';

/** A corpus may consist of code, and a data folder may hold the script that fetched it. */
const DATA_FOLDER = /^(data|datasets?|corpus|corpora)$/i;

/** Returns what a file of the input `root` is. Code inside a data folder may be either. */
export function partsOfInput(root: string, path: string): ('sources' | 'data')[] {
  if (!isCodeOrConfigFile(path)) return ['data'];
  const folders =
    root === '.'
      ? path
          .split('/')
          .filter((name) => name !== '.')
          .slice(0, 1)
      : root.split('/');
  return folders.some((name) => DATA_FOLDER.test(name)) ? ['sources', 'data'] : ['sources'];
}
