/** Converts a tokenizer.json to the `tokenizer.*` keys of a GGUF file. */
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { TritiumError } from '../../../errors.js';
import type { GgufValue } from '../formats/gguf.js';
import { TOKENIZER_FILE } from '../model/tokenizer-files.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { withoutUndefined } from '../rules/params.js';
import { DEFAULT_TEMPLATE } from '../tokenizer/chat.js';
import { stepsOf, type Step } from '../tokenizer/definition.js';
import { KNOWN_SPLITTINGS, TOKEN_TYPES, type KnownSplitting } from '../tokenizer/gguf-splittings.js';
import { prependScheme } from './gguf-spaces.js';
import { listTokens, specialTokenKeys } from './gguf-special-tokens.js';
import { templateKeys } from './gguf-templates.js';

type Metadata = Readonly<Record<string, GgufValue>>;
type Pattern = Step;

export interface GgufPart {
  /** An undefined value is not written. */
  readonly metadata: Readonly<Record<string, GgufValue | undefined>>;
  /** Where llama.cpp will differ from tritium, because a GGUF has no key that could tell it otherwise. */
  readonly differences: readonly string[];
}

/** The defaults for keys that a step leaves out. */
const DEFAULTS: Pattern = { use_regex: true, prepend_scheme: 'always', split: true };

function matches(steps: readonly Step[], patterns: readonly Pattern[] = []): boolean {
  const fits = (pattern: Pattern, index: number) =>
    Object.entries(pattern).every(([key, value]) =>
      isDeepStrictEqual(steps[index]?.[key] ?? DEFAULTS[key], value),
    );
  return steps.length === patterns.length && patterns.every(fits);
}

const BYTE_TOKEN = /^<0x[0-9A-F]{2}>$/;
/** 0xFF, as a byte-level vocabulary spells it. */
const BYTE_OUTSIDE_UTF8 = 'ÿ';
const MAX_LISTED = 5;
const NO_AFFIX = z.literal(['', null]).optional();

const modelSchema = z.object({
  type: z.literal('BPE').optional(),
  merges: z.array(
    z.union([z.tuple([z.string(), z.string()]), z.string().transform((pair) => pair.split(' '))]),
  ),
  continuing_subword_prefix: NO_AFFIX,
  end_of_word_suffix: NO_AFFIX,
  ignore_merges: z.boolean().nullish(),
  byte_fallback: z.boolean().nullish(),
});
type BpeModel = z.infer<typeof modelSchema>;

function refusal({ files }: Tokenizer, problem: string): TritiumError {
  return new TritiumError('input', `${join(files.origin, TOKENIZER_FILE)} ${problem}`);
}

/** llama.cpp has a fixed list of named pre-tokenisers. Returns the matching one. */
function findSplitting(tokenizer: Tokenizer, model: BpeModel): KnownSplitting {
  const normalizers = stepsOf(tokenizer.definition.normalizer);
  const preTokenizers = stepsOf(tokenizer.definition.pre_tokenizer);
  const ignoreMerges = model.ignore_merges ?? false;
  const byteFallback = model.byte_fallback ?? false;
  const match = KNOWN_SPLITTINGS.find(
    (known) =>
      matches(normalizers, known.normalizers) &&
      matches(preTokenizers, known.preTokenizers) &&
      ignoreMerges === (known.ignoreMerges ?? false) &&
      byteFallback === (known.byteFallback ?? false),
  );
  if (match) return match;
  const described = [
    ...[...normalizers, ...preTokenizers].map(
      ({ type, ...rest }) => `${String(type)} ${JSON.stringify(rest)}`,
    ),
    `ignore_merges ${String(ignoreMerges)}`,
    `byte_fallback ${String(byteFallback)}`,
  ];
  throw refusal(
    tokenizer,
    `splits text in a way that llama.cpp is not known to have (${described.join(', ')}); export with --format hf`,
  );
}

/** With byte fallback llama.cpp takes no merges: it joins the pair whose token has the best score. */
function mergeScores(tokens: readonly string[], merges: readonly string[][]): Float32Array {
  const ranks = new Map(merges.map((pair, rank): [string, number] => [pair.join(''), rank]).reverse());
  return Float32Array.from(tokens, (token) => -(ranks.get(token) ?? merges.length));
}

/** A GGUF says nothing of how an added token is matched, so llama.cpp finds its exact text anywhere. */
function matchingDifferences(tokenizer: Tokenizer, vocab: number): string[] {
  const { added_tokens: added = [], normalizer } = tokenizer.definition;
  const rewritesSpaces = stepsOf(normalizer).some(({ type }) => type !== 'NFC');
  const ids = added
    .filter(
      (token) => token.lstrip || token.rstrip || token.single_word || (token.normalized && rewritesSpaces),
    )
    .map(({ id }) => id)
    .filter((id) => id < vocab);
  if (ids.length === 0) return [];
  const listed = `${listTokens(tokenizer, ids.slice(0, MAX_LISTED))}${ids.length > MAX_LISTED ? ' and others' : ''}`;
  return [
    `llama.cpp ignores lstrip, rstrip, single_word and normalized, so its ids may differ around ${listed}`,
  ];
}

async function version1Keys(tokenizer: Tokenizer, neverWritten: number | undefined): Promise<GgufPart> {
  const { bos, eos, unknown, padding } = tokenizer.special;
  const { ids: frame } = await tokenizer.encode('', { framed: true });
  const metadata = {
    'tokenizer.ggml.bos_token_id': bos,
    'tokenizer.ggml.eos_token_id': eos ?? neverWritten,
    'tokenizer.ggml.unknown_token_id': unknown,
    'tokenizer.ggml.padding_token_id': padding,
    'tokenizer.ggml.add_bos_token': frame.length > 0 && frame[0] === bos,
    'tokenizer.chat_template': tokenizer.chatTemplates.get(DEFAULT_TEMPLATE),
  };
  return { metadata, differences: [] };
}

async function promptKeys(tokenizer: Tokenizer, vocab: number, byteFallback: boolean): Promise<GgufPart[]> {
  const neverWritten = tokenizer.idOf(byteFallback ? '<0xFF>' : BYTE_OUTSIDE_UTF8);
  if (tokenizer.version === 1) return [await version1Keys(tokenizer, neverWritten)];
  const special = await specialTokenKeys(tokenizer, vocab, neverWritten);
  return [special, await templateKeys(tokenizer, special)];
}

function vocabularyKeys(tokenizer: Tokenizer, model: BpeModel, vocab: number): GgufPart {
  const { metadata: splitting, difference } = findSplitting(tokenizer, model);
  const { merges, byte_fallback: byteFallback } = model;
  const added = new Map(tokenizer.definition.added_tokens?.map(({ id, special }) => [id, special]));
  const texts = Array.from({ length: vocab }, (_, id) => tokenizer.tokenOf(id));

  function typeOf(text: string | undefined, id: number): number {
    if (text === undefined) return TOKEN_TYPES.unused;
    if (byteFallback && BYTE_TOKEN.test(text)) return TOKEN_TYPES.byte;
    if (byteFallback && id === tokenizer.special.unknown) return TOKEN_TYPES.unknown;
    if (!added.has(id)) return TOKEN_TYPES.normal;
    return added.get(id) ? TOKEN_TYPES.control : TOKEN_TYPES.userDefined;
  }

  // `templateKeys` turns this splitting's space off, and names the difference that remains.
  const isLeftToTemplates =
    tokenizer.version > 1 && tokenizer.chatTemplates.size > 0 && prependScheme(tokenizer) === 'first';
  const tokens = texts.map((text, id) => text ?? `[PAD${id}]`);
  return {
    metadata: {
      ...splitting,
      'tokenizer.ggml.tokens': tokens,
      'tokenizer.ggml.token_type': Int32Array.from(texts, typeOf),
      ...(byteFallback
        ? { 'tokenizer.ggml.scores': mergeScores(tokens, merges) }
        : { 'tokenizer.ggml.merges': merges.map((pair) => pair.join(' ')) }),
    },
    differences: [
      ...(difference === undefined || isLeftToTemplates ? [] : [difference]),
      ...matchingDifferences(tokenizer, vocab),
    ],
  };
}

/** `vocab` is the number of embedding rows, some of which may have no token. */
export async function ggufTokenizer(
  tokenizer: Tokenizer,
  vocab: number,
): Promise<{ metadata: Metadata; differences: string[] }> {
  const model = modelSchema.safeParse(tokenizer.definition.model).data;
  if (!model)
    throw refusal(
      tokenizer,
      'is not plain BPE, which is all that a GGUF export can carry; export with --format hf',
    );
  const parts = [
    vocabularyKeys(tokenizer, model, vocab),
    ...(await promptKeys(tokenizer, vocab, model.byte_fallback ?? false)),
  ];
  const entries = parts.flatMap(({ metadata }) => Object.entries(metadata));
  return {
    metadata: withoutUndefined(Object.fromEntries(entries)) as Metadata,
    differences: parts.flatMap(({ differences }) => differences),
  };
}
