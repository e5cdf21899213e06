import { statSync } from 'node:fs';
import { join } from 'node:path';
import * as tokenizers from '@huggingface/tokenizers';
import { errorMessage, TritiumError } from '../../events/errors.js';
import { readUserText } from '../../platform/text-files.js';

export const TOKENIZER_FILE = 'tokenizer.json';
/** Just under the longest string that Node can hold. */
const MOST_TEXT_BYTES = 500e6;
/** In characters. Tokenising takes about a second and 40 MB for each million. */
const SHORTEST_END = 1_000_000;

interface Tokenizer {
  encode(text: string, options: { add_special_tokens: boolean }): { ids: number[] };
}

// The package's own declarations do not resolve under Node's module rules.
const { Tokenizer } = tokenizers as unknown as {
  Tokenizer: new (definition: unknown, config: object) => Tokenizer;
};

function readTokenizer(path: string): Tokenizer {
  const text = readUserText(path, 'tokenizer');
  try {
    return new Tokenizer(JSON.parse(text), {});
  } catch (error) {
    const cause = errorMessage(error).replace(/\s+/g, ' ');
    throw new TritiumError(
      'input',
      `${path} is not a usable tokenizer (${cause}); download or save it again`,
    );
  }
}

/** Line endings count as `\n`, whichever were saved. */
function readText(path: string): string {
  if ((statSync(path, { throwIfNoEntry: false })?.size ?? 0) > MOST_TEXT_BYTES) {
    throw new TritiumError(
      'input',
      `${path} is over 500 MB, far more than a campaign can use; give a part of it`,
    );
  }
  const text = readUserText(path, 'text');
  if (text.includes('\0')) {
    throw new TritiumError('input', `${path} holds NUL bytes, so it is not plain text; save it as UTF-8`);
  }
  return text.replace(/\r\n?/g, '\n');
}

/**
 * The ids of a text file, with no special token added. Given `enough`, the middle of a long text is left
 * out: what remains is a start of more than that many tokens, and an end of as many characters.
 */
export function tokenizeFile(path: string, modelFolder: string, enough?: number): Uint32Array {
  const text = readText(path);
  const tokenizer = readTokenizer(join(modelFolder, TOKENIZER_FILE));
  const idsOf = (part: string) => tokenizer.encode(part, { add_special_tokens: false }).ids;
  for (let length = SHORTEST_END; enough !== undefined && 2 * length < text.length; length *= 2) {
    const start = idsOf(text.slice(0, length));
    if (start.length > enough) return Uint32Array.from(start.concat(idsOf(text.slice(-length))));
  }
  return Uint32Array.from(idsOf(text));
}
