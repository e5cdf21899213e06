/** Text in, token ids out, in memory that does not grow with the text. */
import { TritiumError } from '../../../errors.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { documentsOf, type TextOptions } from './documents.js';
import { collectIds, streamIds } from './stream-ids.js';

function separator({ special, files }: Tokenizer, place: string): Uint32Array {
  if (special.endOfText !== undefined) return Uint32Array.of(special.endOfText);
  throw new TritiumError(
    'input',
    `${place} is a second document, but ${files.origin} has no end-of-text token to put before it; give one plain text, or set eos_token_id in the model's config.json`,
  );
}

/** The end-of-text token goes between documents, and no other token is added. Empty documents count for nothing. */
async function* textTokens(
  path: string,
  tokenizer: Tokenizer,
  options: TextOptions = {},
): AsyncGenerator<Uint32Array> {
  let anyGiven = false;
  for (const { place, pieces } of documentsOf(path, options)) {
    let separated = !anyGiven;
    for await (const ids of streamIds(pieces, tokenizer)) {
      if (!separated) yield separator(tokenizer, place);
      separated = anyGiven = true;
      yield ids;
    }
  }
}

/** The first `most` tokens. What lies far beyond them is not read. */
export function readTextTokens(
  path: string,
  tokenizer: Tokenizer,
  options: TextOptions & { readonly most?: number } = {},
): Promise<Uint32Array> {
  return collectIds(textTokens(path, tokenizer, options), options.most);
}
