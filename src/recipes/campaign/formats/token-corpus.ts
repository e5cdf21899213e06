/** A corpus file: a JSON list of token ids, or an object that has one. */
import { TritiumError } from '../../../errors.js';
import { parseJson } from '../../../formats/strict-json.js';
import { readUserText } from '../../../platform/files/text.js';

const DEFAULT_CORPUS_KEY = 'train_ids';
const MAX_TOKEN = 0xffff_ffff;

export function readTokenCorpus(path: string, key = DEFAULT_CORPUS_KEY): Uint32Array {
  const text = readUserText(path, 'corpus');
  // Prose, or a second object after the first.
  if (!/^\s*[[{]/.test(text) || /^\s*\{.*\}\r?\n\s*\{/.test(text))
    throw new TritiumError(
      'input',
      `${path}: no list of token ids was found; write [1, 2, …], or if it is text, name it .txt or .jsonl`,
    );
  const document = parseJson(text, path, Number);
  const list = Array.isArray(document) ? document : (document as Record<string, unknown> | null)?.[key];
  if (!Array.isArray(list)) {
    throw new TritiumError(
      'input',
      `${path}: no list of token ids was found; write [1, 2, …] or {"${key}": [1, 2, …]}`,
    );
  }
  const position = list.findIndex((id) => !Number.isInteger(id) || id < 0 || id > MAX_TOKEN);
  if (position >= 0) {
    const shown = JSON.stringify(list[position]).slice(0, 40);
    throw new TritiumError(
      'input',
      `${path}: ${shown} at position ${position} is not a token id; write one flat list of whole numbers from 0`,
    );
  }
  return Uint32Array.from(list as number[]);
}
