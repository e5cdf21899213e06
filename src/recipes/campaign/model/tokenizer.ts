/** Converts text to token ids and back, with the Rust library behind Python's `tokenizers`. */
import { join } from 'node:path';
import { Tokenizer as NativeTokenizer } from 'tokenizers';
import { errorMessage, TritiumError } from '../../../errors.js';
import {
  readTokenizerFiles,
  readSpecialTokens,
  TOKENIZER_FILE,
  type SpecialTokens,
  type TokenizerFiles,
} from './tokenizer-files.js';

export interface Encoded {
  readonly ids: number[];
  /** For each token, the index of the pre-tokenised word that it belongs to. */
  readonly words: readonly (number | null | undefined)[];
}

export class Tokenizer {
  private readonly native: NativeTokenizer;
  private specials?: SpecialTokens;

  constructor(readonly files: TokenizerFiles) {
    try {
      this.native = NativeTokenizer.fromString(files.texts[TOKENIZER_FILE] ?? '');
    } catch (error) {
      throw this.unusable(error);
    }
    this.native.disableTruncation();
    this.native.disablePadding();
  }

  get special(): SpecialTokens {
    const idOf = (text: string) => this.native.tokenToId(text) ?? undefined;
    return (this.specials ??= readSpecialTokens(this.files, idOf));
  }

  /** With `framed`, the model's special tokens, such as BOS, are added around the text. */
  async encode(text: string, { framed = false } = {}): Promise<Encoded> {
    const encoding = await this.native
      .encode(text, null, { addSpecialTokens: framed })
      .catch((error: unknown) => {
        throw this.unusable(error);
      });
    return { ids: encoding.getIds(), words: encoding.getWordIds() };
  }

  /** Special tokens are left out. */
  decode(ids: readonly number[]): Promise<string> {
    return this.native.decode([...ids], true);
  }

  tokenOf(id: number | undefined): string | undefined {
    return id === undefined ? undefined : (this.native.idToToken(id) ?? undefined);
  }

  /** Throws unless a model of `vocab` tokens has a row for each of this tokenizer's. */
  requireFits(vocab: number): void {
    const size = this.native.getVocabSize(true);
    if (size <= vocab) return;
    throw new TritiumError(
      'input',
      `the tokenizer of ${this.files.origin} has ${size} tokens, but the model has only ${vocab}; use the model's own tokenizer`,
    );
  }

  private unusable(error: unknown): TritiumError {
    const cause = errorMessage(error).replace(/\s+/g, ' ');
    return new TritiumError(
      'input',
      `${join(this.files.origin, TOKENIZER_FILE)} is not a usable tokenizer (${cause}); download or save it again`,
    );
  }
}

export function readTokenizer(modelFolder: string): Tokenizer {
  return new Tokenizer(readTokenizerFiles(modelFolder));
}
