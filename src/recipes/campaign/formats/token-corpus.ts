/** A corpus file: a JSON list of token ids, or an object that has one. */
import { TritiumError } from '../../../errors.js';
import { parseJson } from '../../../formats/strict-json.js';
import { readUserText } from '../../../platform/files/text.js';

const DEFAULT_CORPUS_KEY = 'train_ids';
const MAX_TOKEN = 0xffff_ffff;

export function readTokenCorpus(path: string, key = DEFAULT_CORPUS_KEY): Uint32Array {
  const text = readUserText(path, 'corpus');
  const refusal = (problem: string) => new TritiumError('input', `${path}: ${problem}`);
  const noList = 'no list of token ids was found; write [1, 2, …]';
  // Catches prose, and JSONL with a second object after the first.
  if (!/^\s*[[{]/.test(text) || /^\s*\{.*\}\r?\n\s*\{/.test(text))
    throw refusal(`${noList}, or if it is text, name it .txt or .jsonl`);
  const document = parseJson(text, path, Number);
  const list = Array.isArray(document) ? document : (document as Record<string, unknown> | null)?.[key];
  if (!Array.isArray(list)) throw refusal(`${noList} or {"${key}": [1, 2, …]}`);
  const position = list.findIndex((id) => !Number.isInteger(id) || id < 0 || id > MAX_TOKEN);
  if (position >= 0) {
    const found = `${JSON.stringify(list[position]).slice(0, 40)} at position ${position}`;
    throw refusal(`${found} is not a token id; write one flat list of whole numbers from 0`);
  }
  return Uint32Array.from(list as number[]);
}
