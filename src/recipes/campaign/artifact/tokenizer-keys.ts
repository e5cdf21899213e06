/** How an artifact carries its tokenizer: each file's text is a list of strings under a key of its own. */
import { z } from 'zod';
import { TOKENIZER_FILE, TOKENIZER_FILES, type TokenizerFiles } from '../model/tokenizer-files.js';

const KEY_PREFIX = 'tritium.file.';
/** Readers of GGUF limit a string's length, and drop a byte-order mark that starts one. */
const PIECE = /.{1,32768}\ufeff*/gsu;

type Texts = TokenizerFiles['texts'];

export function tokenizerKeys(texts: Texts): Record<string, string[]> {
  return Object.fromEntries(
    Object.entries(texts).map(([name, text]) => [KEY_PREFIX + name, text.match(PIECE) ?? []]),
  );
}

/** Only known names are read, so no artifact can make an export write elsewhere. */
export function tokenizerTextsIn(metadata: Readonly<Record<string, unknown>>): Texts | undefined {
  const texts = Object.fromEntries(
    TOKENIZER_FILES.flatMap((name) => {
      const pieces = z.array(z.string()).safeParse(metadata[KEY_PREFIX + name]).data;
      return pieces ? [[name, pieces.join('')]] : [];
    }),
  );
  return TOKENIZER_FILE in texts ? texts : undefined;
}
