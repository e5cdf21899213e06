import { statSync } from 'node:fs';
import { TritiumError } from '../../../errors.js';
import { readTokenizer } from '../model/tokenizer.js';
import { readPieces } from './pieces.js';
import { collectIds, streamIds } from './stream-ids.js';

/** Just under the longest string that Node can hold. */
const MOST_TEXT_BYTES = 500e6;
/** In characters. */
const SHORTEST_END = 1_000_000;

/**
 * The ids of a plain text that is read whole. Given `enough`, the middle of a long one is left out: what
 * remains is a start of more than that many tokens, and an end of as many characters.
 */
export async function tokenizeFile(path: string, modelFolder: string, enough?: number): Promise<Uint32Array> {
  if ((statSync(path, { throwIfNoEntry: false })?.size ?? 0) > MOST_TEXT_BYTES) {
    throw new TritiumError(
      'input',
      `${path} is over 500 MB, far more than a campaign can use; give a part of it`,
    );
  }
  const text = [...readPieces(path)].join('');
  const tokenizer = readTokenizer(modelFolder);
  const idsOf = (part: string) => collectIds(streamIds([part], tokenizer));
  for (let length = SHORTEST_END; enough !== undefined && 2 * length < text.length; length *= 2) {
    const start = await idsOf(text.slice(0, length));
    if (start.length > enough) return collectIds([start, await idsOf(text.slice(-length))]);
  }
  return idsOf(text);
}
