/**
 * The tokenizer of a GGUF file for llama.cpp. A campaign's artifact embeds its source's files, less the vocabulary
 * that llama.cpp's own keys hold. Any other file's tokenizer is rebuilt from those keys alone.
 */
import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { parseJson } from '../../../../formats/strict-json.js';
import {
  CHAT_TEMPLATE_FILE,
  GENERATION_CONFIG_FILE,
  templateFileOf,
  TOKENIZER_CONFIG_FILE,
  TOKENIZER_FILE,
  type TokenizerFiles,
} from '../../model/tokenizer-files.js';
import { byteFallbackDecoder, type Definition, type Step } from '../../tokenizer/definition.js';
import { splittingNamed, TOKEN_TYPES, type KnownSplitting } from '../../tokenizer/gguf-splittings.js';
import { addedToken } from '../../tokenizer/settings.js';
import { tokenizerTextsIn } from '../artifact/layout.js';
import type { StockFile } from './config.js';
import { SOURCE_CONFIG_KEY } from './names.js';

type Texts = TokenizerFiles['texts'];
type Keys = Readonly<Record<string, unknown>>;

/** Stands in an embedded tokenizer.json for the merges that this key holds. */
const MERGES_KEY = 'tokenizer.ggml.merges';
const TOKENS_KEY = 'tokenizer.ggml.tokens';

function textsAt(keys: Keys, key: string): string[] {
  const value = keys[key];
  return Array.isArray(value) ? (value as string[]) : [];
}

function vocabularyOf(tokens: readonly string[]): Record<string, number> {
  return Object.fromEntries(tokens.map((token, id) => [token, id]));
}

/** Replaces tokenizer.json's vocabulary by its size, and its merges by their key, where `keys` has the same. */
export function withoutVocabulary(texts: Texts, keys: Keys): Texts {
  const { model, ...others } = JSON.parse(texts[TOKENIZER_FILE] ?? '') as Definition;
  const count = Object.keys(model.vocab as object).length;
  const hasVocabulary = isDeepStrictEqual(
    model.vocab,
    vocabularyOf(textsAt(keys, TOKENS_KEY).slice(0, count)),
  );
  const pairs = (merges: readonly unknown[]) =>
    merges.map((pair) => (typeof pair === 'string' ? pair.split(' ') : pair));
  const hasMerges = isDeepStrictEqual(pairs(model.merges as unknown[]), pairs(textsAt(keys, MERGES_KEY)));
  const shortened = {
    ...model,
    ...(hasVocabulary && { vocab: count }),
    ...(hasMerges && { merges: MERGES_KEY }),
  };
  return { ...texts, [TOKENIZER_FILE]: JSON.stringify({ ...others, model: shortened }) };
}

const embeddedSchema = z.looseObject({ model: z.looseObject({}) });

function withVocabulary(texts: Texts, keys: Keys, origin: string): Texts {
  const parsed = parseJson(texts[TOKENIZER_FILE] ?? '', `${origin} (${TOKENIZER_FILE})`, Number);
  const file = embeddedSchema.safeParse(parsed).data;
  // Loading the tokenizer says what is wrong with it.
  if (!file) return texts;
  const { vocab, merges } = file.model;
  const model = {
    ...file.model,
    vocab: typeof vocab === 'number' ? vocabularyOf(textsAt(keys, TOKENS_KEY).slice(0, vocab)) : vocab,
    merges: merges === MERGES_KEY ? textsAt(keys, MERGES_KEY) : merges,
  };
  return { ...texts, [TOKENIZER_FILE]: JSON.stringify({ ...file, model }) };
}

interface Token {
  readonly id: number;
  readonly text: string;
  readonly type: number;
  readonly score: number;
}

function tokensOf(keys: Keys): Token[] {
  const numbersAt = (key: string) =>
    ArrayBuffer.isView(keys[key]) ? (keys[key] as Float32Array) : undefined;
  const [types, scores] = [numbersAt('tokenizer.ggml.token_type'), numbersAt('tokenizer.ggml.scores')];
  return textsAt(keys, TOKENS_KEY)
    .map((text, id) => ({ id, text, type: types?.[id] ?? TOKEN_TYPES.normal, score: scores?.[id] ?? 0 }))
    .filter(({ type }) => type !== TOKEN_TYPES.unused);
}

export function ordinaryStockTokens({ metadata }: StockFile): Map<number, string> {
  const ordinary = tokensOf(Object.fromEntries(metadata)).filter(({ type }) => type === TOKEN_TYPES.normal);
  return new Map(ordinary.map(({ id, text }) => [id, text]));
}

/** SentencePiece joins the pair whose token has the best score, so every way to split a token is a merge. */
function mergesByScore(tokens: readonly Token[]): string[][] {
  const ordinary = tokens.filter(({ type }) => type === TOKEN_TYPES.normal);
  const known = new Set(ordinary.map(({ text }) => text));
  return ordinary
    .sort((left, right) => right.score - left.score)
    .flatMap(({ text }) =>
      Array.from({ length: text.length }, (_, cut) => [text.slice(0, cut), text.slice(cut)]),
    )
    .filter((pair) => pair.every((part) => known.has(part)));
}

/** Returns the post-processor that puts these tokens around a text. */
function framing(first: Token | undefined, last: Token | undefined): Step {
  const special = (token?: Token) => (token ? [{ SpecialToken: { id: token.text, type_id: 0 } }] : []);
  const framed = (id: string) => [...special(first), { Sequence: { id, type_id: 0 } }, ...special(last)];
  const entries = [first, last].flatMap((token) =>
    token ? [[token.text, { id: token.text, ids: [token.id], tokens: [token.text] }] as const] : [],
  );
  return {
    type: 'TemplateProcessing',
    single: framed('A'),
    pair: [...framed('A'), ...framed('B')],
    special_tokens: Object.fromEntries(entries),
  };
}

const isSpecial = ({ type }: Token) => type === TOKEN_TYPES.control || type === TOKEN_TYPES.unknown;

function rebuiltDefinition(keys: Keys, splitting: KnownSplitting, tokens: readonly Token[]): object {
  const { normalizers, preTokenizers, byteFallback = false, ignoreMerges = false } = splitting;
  const inRole = (role: string) => tokens.find(({ id }) => id === keys[`tokenizer.ggml.${role}_token_id`]);
  // These are the kinds for which llama.cpp adds a first token unless the file says otherwise.
  const addsFirst = (keys['tokenizer.ggml.add_bos_token'] ?? (byteFallback || ignoreMerges)) === true;
  const addsLast = keys['tokenizer.ggml.add_eos_token'] === true;
  const complete = (step: Step) => (step.type === 'ByteLevel' ? { trim_offsets: true, ...step } : step);
  return {
    version: '1.0',
    added_tokens: tokens
      .filter((token) => isSpecial(token) || token.type === TOKEN_TYPES.userDefined)
      .map((token) => ({
        id: token.id,
        ...addedToken({ content: token.text, special: isSpecial(token), normalized: false }),
      })),
    normalizer: normalizers ? { type: 'Sequence', normalizers } : null,
    pre_tokenizer:
      preTokenizers.length > 0 ? { type: 'Sequence', pretokenizers: preTokenizers.map(complete) } : null,
    post_processor: framing(addsFirst ? inRole('bos') : undefined, addsLast ? inRole('eos') : undefined),
    decoder: byteFallback
      ? byteFallbackDecoder(keys['tokenizer.ggml.add_space_prefix'] !== false)
      : complete({ type: 'ByteLevel', add_prefix_space: false }),
    model: {
      type: 'BPE',
      byte_fallback: byteFallback,
      ignore_merges: ignoreMerges,
      vocab: Object.fromEntries(tokens.map(({ text, id }) => [text, id])),
      merges: byteFallback ? mergesByScore(tokens) : textsAt(keys, MERGES_KEY),
    },
  };
}

function templateTexts(keys: Keys): Texts {
  const named = textsAt(keys, 'tokenizer.chat_templates').filter((name) => /^\w+$/.test(name));
  const files = [
    [CHAT_TEMPLATE_FILE, keys['tokenizer.chat_template']],
    ...named.map((name) => [templateFileOf(name), keys[`tokenizer.chat_template.${name}`]]),
  ];
  return Object.fromEntries(files.filter(([, text]) => typeof text === 'string')) as Texts;
}

function rebuiltTexts(keys: Keys): Texts | undefined {
  const splitting = splittingNamed(keys);
  const tokens = tokensOf(keys);
  if (!splitting || tokens.length === 0) return undefined;
  const idOf = (role: string) => z.int().safeParse(keys[`tokenizer.ggml.${role}_token_id`]).data;
  // A role would make an ordinary token special.
  const textOf = (role: string) => tokens.find((token) => token.id === idOf(role) && isSpecial(token))?.text;
  return {
    [TOKENIZER_FILE]: JSON.stringify(rebuiltDefinition(keys, splitting, tokens)),
    [TOKENIZER_CONFIG_FILE]: JSON.stringify({
      bos_token: textOf('bos'),
      eos_token: textOf('eos'),
      unk_token: textOf('unknown'),
      pad_token: textOf('padding'),
    }),
    [GENERATION_CONFIG_FILE]: JSON.stringify({
      bos_token_id: idOf('bos'),
      eos_token_id: ['eos', 'eot', 'eom'].flatMap((role) => idOf(role) ?? []),
    }),
    ...templateTexts(keys),
  };
}

/** Returns undefined if the file splits text in a way that is not known here. */
export function stockTokenizerFiles({ path, metadata }: StockFile): TokenizerFiles | undefined {
  const keys = Object.fromEntries(metadata);
  const embedded = tokenizerTextsIn(keys);
  if (embedded) {
    const modelConfig = z.string().safeParse(keys[SOURCE_CONFIG_KEY]).data;
    return { origin: path, texts: withVocabulary(embedded, keys, path), modelConfig };
  }
  const texts = rebuiltTexts(keys);
  return texts && { origin: path, texts };
}
