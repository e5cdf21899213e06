/** Text to token ids and back, by the same Rust library that Python's `tokenizers` is. */
import { join } from 'node:path';
import { Tokenizer as NativeTokenizer } from 'tokenizers';
import { errorMessage, TritiumError } from '../../../errors.js';
import { specialTokensOf, type SpecialTokens } from './special-tokens.js';
import { readTokenizerFiles, TOKENIZER_FILE, type TokenizerFiles } from './tokenizer-files.js';

export interface Encoded {
  readonly ids: number[];
  /** For each token, the number of the pre-tokeniser's word that it is part of. */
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
    return (this.specials ??= specialTokensOf(
      this.files,
      (text) => this.native.tokenToId(text) ?? undefined,
    ));
  }

  /** With `framed`, the tokens that the model expects around a text are added, such as a first one. */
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
  demandFits(vocab: number): void {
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
