import { join } from 'node:path';
import * as tokenizers from '@huggingface/tokenizers';
import { errorMessage, TritiumError } from '../../events/errors.js';
import { readUserText } from '../../platform/text-files.js';

export const TOKENIZER_FILE = 'tokenizer.json';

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

/** The ids of a text file, with no special token added. Line endings count as `\n`, whichever were saved. */
export function tokenizeFile(path: string, modelFolder: string): Uint32Array {
  const text = readUserText(path, 'text');
  if (text.includes('\0')) {
    throw new TritiumError('input', `${path} holds NUL bytes, so it is not plain text; save it as UTF-8`);
  }
  const tokenizer = readTokenizer(join(modelFolder, TOKENIZER_FILE));
  return Uint32Array.from(tokenizer.encode(text.replace(/\r\n?/g, '\n'), { add_special_tokens: false }).ids);
}
