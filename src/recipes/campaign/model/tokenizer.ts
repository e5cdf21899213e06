/** Converts text to token ids and back, with the Rust library behind Python's `tokenizers`. */
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { Tokenizer as NativeTokenizer } from 'tokenizers';
import { errorMessage, TritiumError } from '../../../errors.js';
import { readChatTemplates } from '../tokenizer/chat.js';
import { isByteLevel, resolveDefinition, type Definition } from '../tokenizer/definition.js';
import { readTokenizerSettings, type TokenizerSettings } from '../tokenizer/settings.js';
import { readSpecialTokens, type SpecialTokens } from '../tokenizer/special-tokens.js';
import {
  readTokenizerFiles,
  TOKENIZER_CONFIG_FILE,
  TOKENIZER_FILE,
  TOKENIZER_VERSION,
  tokenizerFilesIn,
  type TokenizerFiles,
  type TokenizerVersion,
} from './tokenizer-files.js';

export interface Encoded {
  readonly ids: number[];
  /** For each token, the index of the pre-tokenised word that it belongs to. */
  readonly words: readonly (number | null | undefined)[];
}

/** The tokens that a tokenizer puts around every prompt. */
export interface Frame {
  readonly first: readonly number[];
  readonly last: readonly number[];
}

export class Tokenizer {
  /** Undefined in version 1, which reads tokenizer.json alone. */
  readonly settings?: TokenizerSettings;
  /** The tokenizer.json in effect, with all that the other files add to it. */
  readonly definition: Definition;
  /** Its text, which is the file's own if they add nothing. */
  readonly definitionText: string;
  private readonly native: NativeTokenizer;
  private specials?: SpecialTokens;
  private templates?: ReadonlyMap<string, string>;

  constructor(
    readonly files: TokenizerFiles,
    readonly version: TokenizerVersion = TOKENIZER_VERSION,
  ) {
    const text = files.texts[TOKENIZER_FILE] ?? '';
    this.native = this.load(text);
    const file = JSON.parse(text) as Definition;
    this.settings = version === 1 ? undefined : readTokenizerSettings(files, isByteLevel(file));
    this.definition = this.settings ? resolveDefinition(file, this.settings) : file;
    const isChanged = !isDeepStrictEqual(this.definition, file);
    this.definitionText = isChanged ? JSON.stringify(this.definition) : text;
    if (isChanged) this.native = this.load(this.definitionText);
  }

  get special(): SpecialTokens {
    return (this.specials ??= readSpecialTokens(this.files, this.settings, (text) => this.idOf(text)));
  }

  /** How many tokens it has, with the added ones. */
  get size(): number {
    return this.native.getVocabSize(true);
  }

  get chatTemplates(): ReadonlyMap<string, string> {
    return (this.templates ??= readChatTemplates(this.files));
  }

  /** With `framed`, the model's special tokens, such as BOS, are added around the text. */
  async encode(text: string, { framed = false } = {}): Promise<Encoded> {
    if (this.settings?.config.split_special_tokens) this.refuseSpecialTokensIn(text, 'split_special_tokens');
    const encoding = await this.run(text, framed);
    return { ids: encoding.getIds(), words: encoding.getWordIds() };
  }

  async frame(): Promise<Frame> {
    const encoding = await this.run('a', true);
    const [ids, isAdded] = [encoding.getIds(), encoding.getSpecialTokensMask()];
    const [start, end] = isAdded.includes(0) ? [isAdded.indexOf(0), isAdded.lastIndexOf(0) + 1] : [1, 1];
    return { first: ids.slice(0, start), last: ids.slice(end) };
  }

  /** Special tokens are left out. */
  decode(ids: readonly number[]): Promise<string> {
    return this.native.decode([...ids], true);
  }

  idOf(token: string): number | undefined {
    return this.native.tokenToId(token) ?? undefined;
  }

  tokenOf(id: number | undefined): string | undefined {
    return id === undefined ? undefined : (this.native.idToToken(id) ?? undefined);
  }

  /** Throws unless a model of `vocab` tokens has a row for each token. Added ones, such as a pad, may have none. */
  requireFits(vocab: number): void {
    const { size } = this;
    const addedBeyond = this.definition.added_tokens?.filter(({ id }) => id >= vocab) ?? [];
    if (size - addedBeyond.length <= vocab) return;
    throw new TritiumError(
      'input',
      `the tokenizer of ${this.files.origin} has ${size} tokens, but the model has only ${vocab}; use the model's own tokenizer`,
    );
  }

  /** Throws if a model of `vocab` tokens has no row for one of these. `where` names the text. */
  requireRows(ids: Uint32Array | readonly number[], vocab: number, where: string): void {
    const id = ids.find((each) => each >= vocab);
    if (id === undefined) return;
    this.requireFits(vocab);
    throw new TritiumError(
      'input',
      `${where} has the token ${JSON.stringify(this.tokenOf(id))} (${id}), which the tokenizer of ${this.files.origin} adds but the model's ${vocab} rows lack; leave it out, or resize the model's embedding`,
    );
  }

  /** Throws if the text has a special token, which transformers would spell out because of this setting. */
  refuseSpecialTokensIn(text: string, setting: string): void {
    const found = this.definition.added_tokens?.find(
      ({ special, content }) => special && text.includes(content),
    );
    if (!found) return;
    throw new TritiumError(
      'input',
      `${join(this.files.origin, TOKENIZER_CONFIG_FILE)} sets ${setting}, which is not supported, and the text has ${JSON.stringify(found.content)}; remove the setting or that token`,
    );
  }

  private load(text: string): NativeTokenizer {
    try {
      const native = NativeTokenizer.fromString(text);
      native.disableTruncation();
      native.disablePadding();
      return native;
    } catch (error) {
      throw this.unusable(error);
    }
  }

  private run(text: string, framed: boolean): ReturnType<NativeTokenizer['encode']> {
    return this.native.encode(text, null, { addSpecialTokens: framed }).catch((error: unknown) => {
      throw this.unusable(error);
    });
  }

  private unusable(error: unknown): TritiumError {
    const cause = errorMessage(error).replace(/\s+/g, ' ');
    return new TritiumError(
      'input',
      `${join(this.files.origin, TOKENIZER_FILE)} is not a usable tokenizer (${cause}); download or save it again`,
    );
  }
}

/** How a run reads its model's tokenizer. By default, the newest version reads every file that is there. */
export interface TokenizerChoice {
  readonly version?: TokenizerVersion;
  readonly files?: readonly string[];
}

let latest: Tokenizer | undefined;

/** Reads the files each time, but builds the tokenizer, which takes far longer, only if they differ from the last. */
export function readTokenizer(
  modelFolder: string,
  { version = TOKENIZER_VERSION, files: names }: TokenizerChoice = {},
): Tokenizer {
  const files = readTokenizerFiles(modelFolder, names ?? tokenizerFilesIn(modelFolder, version));
  if (latest?.version !== version || !isDeepStrictEqual(latest.files, files))
    latest = new Tokenizer(files, version);
  return latest;
}
