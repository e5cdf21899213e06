/** Converts a tokenizer.json to the `tokenizer.*` keys of a GGUF file. */
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { TritiumError } from '../../../errors.js';
import type { GgufValue } from '../formats/gguf.js';
import { TOKENIZER_FILE } from '../model/tokenizer-files.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { withoutUndefined } from '../rules/params.js';

const step = z.looseObject({ type: z.string() });
const normalizerSchema = step.extend({ normalizers: z.array(step).optional() }).nullish();
const preTokenizerSchema = step.extend({ pretokenizers: z.array(step).optional() }).nullish();
type Step = z.infer<typeof step>;

type Metadata = Readonly<Record<string, GgufValue>>;
type Pattern = Readonly<Record<string, unknown>>;

interface KnownSplitting {
  readonly metadata: Metadata;
  readonly normalizers?: readonly Pattern[];
  readonly preTokenizers: readonly Pattern[];
  readonly ignoreMerges?: boolean;
  readonly byteFallback?: boolean;
}

/** The defaults for keys that a step leaves out. */
const DEFAULTS: Pattern = { use_regex: true, prepend_scheme: 'always', split: true };
const GPT2 = { type: 'ByteLevel', add_prefix_space: false, use_regex: true };

function byRegex(digits: string): Pattern[] {
  const Regex = String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|${digits}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;
  return [
    { type: 'Split', pattern: { Regex }, behavior: 'Isolated', invert: false },
    { ...GPT2, use_regex: false },
  ];
}

const byteLevel = (pre: string) => ({ 'tokenizer.ggml.model': 'gpt2', 'tokenizer.ggml.pre': pre });
const sentencePiece = (spaceFirst: boolean) => ({
  byteFallback: true,
  metadata: {
    'tokenizer.ggml.model': 'llama',
    'tokenizer.ggml.pre': 'default',
    'tokenizer.ggml.add_space_prefix': spaceFirst,
  },
});

const KNOWN: readonly KnownSplitting[] = [
  { metadata: byteLevel('gpt-2'), preTokenizers: [GPT2] },
  { metadata: byteLevel('smollm'), preTokenizers: [{ type: 'Digits', individual_digits: true }, GPT2] },
  { metadata: byteLevel('llama-bpe'), preTokenizers: byRegex(String.raw`\p{N}{1,3}`), ignoreMerges: true },
  { metadata: byteLevel('dbrx'), preTokenizers: byRegex(String.raw`\p{N}{1,3}`) },
  // llama.cpp does not normalise, so it agrees with Qwen's own tokenizer only on text that is in NFC.
  { metadata: byteLevel('qwen2'), preTokenizers: byRegex(String.raw`\p{N}`), normalizers: [{ type: 'NFC' }] },
  { metadata: byteLevel('qwen2'), preTokenizers: byRegex(String.raw`\p{N}`) },
  {
    ...sentencePiece(true),
    preTokenizers: [],
    normalizers: [
      { type: 'Prepend', prepend: '▁' },
      { type: 'Replace', pattern: { String: ' ' }, content: '▁' },
    ],
  },
  ...['first', 'always', 'never'].map((scheme) => ({
    ...sentencePiece(scheme !== 'never'),
    preTokenizers: [{ type: 'Metaspace', replacement: '▁', prepend_scheme: scheme, split: false }],
  })),
];

function matches(steps: readonly Step[], patterns: readonly Pattern[] = []): boolean {
  const fits = (pattern: Pattern, index: number) =>
    Object.entries(pattern).every(([key, value]) =>
      isDeepStrictEqual(steps[index]?.[key] ?? DEFAULTS[key], value),
    );
  return steps.length === patterns.length && patterns.every(fits);
}

const TOKEN_TYPES = { normal: 1, unknown: 2, control: 3, userDefined: 4, unused: 5, byte: 6 } as const;
const BYTE_TOKEN = /^<0x[0-9A-F]{2}>$/;
/** 0xFF, as a byte-level vocabulary spells it. */
const BYTE_OUTSIDE_UTF8 = 'ÿ';
const NO_AFFIX = z.literal(['', null]).optional();

const definitionSchema = z.object({
  added_tokens: z.array(z.object({ id: z.int(), content: z.string(), special: z.boolean() })).default([]),
  normalizer: normalizerSchema,
  pre_tokenizer: preTokenizerSchema,
  model: z.object({
    type: z.literal('BPE').optional(),
    merges: z.array(
      z.union([z.tuple([z.string(), z.string()]), z.string().transform((pair) => pair.split(' '))]),
    ),
    continuing_subword_prefix: NO_AFFIX,
    end_of_word_suffix: NO_AFFIX,
    ignore_merges: z.boolean().nullish(),
    byte_fallback: z.boolean().nullish(),
  }),
});
type Definition = z.infer<typeof definitionSchema>;

function refusal({ files }: Tokenizer, problem: string): TritiumError {
  return new TritiumError('input', `${join(files.origin, TOKENIZER_FILE)} ${problem}`);
}

/** llama.cpp has a fixed list of named pre-tokenisers. Returns the keys that select the matching one. */
function splittingKeys(tokenizer: Tokenizer, definition: Definition): Metadata {
  const { normalizer, pre_tokenizer: pre, model } = definition;
  const normalizers = normalizer?.normalizers ?? (normalizer ? [normalizer] : []);
  const preTokenizers = pre?.pretokenizers ?? (pre ? [pre] : []);
  const ignoreMerges = model.ignore_merges ?? false;
  const byteFallback = model.byte_fallback ?? false;
  const match = KNOWN.find(
    (known) =>
      matches(normalizers, known.normalizers) &&
      matches(preTokenizers, known.preTokenizers) &&
      ignoreMerges === (known.ignoreMerges ?? false) &&
      byteFallback === (known.byteFallback ?? false),
  );
  if (match) return match.metadata;
  const described = [
    ...[...normalizers, ...preTokenizers].map(({ type, ...rest }) => `${type} ${JSON.stringify(rest)}`),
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

/** `vocab` is the number of embedding rows, some of which may have no token. */
export async function vocabularyMetadata(tokenizer: Tokenizer, vocab: number): Promise<Metadata> {
  const definition = definitionSchema.safeParse(tokenizer.definition).data;
  if (!definition)
    throw refusal(
      tokenizer,
      'is not plain BPE, which is all that a GGUF export can carry; export with --format hf',
    );
  const splitting = splittingKeys(tokenizer, definition);
  const { merges, byte_fallback: byteFallback } = definition.model;
  const { bos, eos, unknown, padding } = tokenizer.special;
  const added = new Map(definition.added_tokens.map(({ id, special }) => [id, special]));
  const texts = Array.from({ length: vocab }, (_, id) => tokenizer.tokenOf(id));

  function typeOf(text: string | undefined, id: number): number {
    if (text === undefined) return TOKEN_TYPES.unused;
    if (byteFallback && BYTE_TOKEN.test(text)) return TOKEN_TYPES.byte;
    if (byteFallback && id === unknown) return TOKEN_TYPES.unknown;
    if (!added.has(id)) return TOKEN_TYPES.normal;
    return added.get(id) ? TOKEN_TYPES.control : TOKEN_TYPES.userDefined;
  }

  const tokens = texts.map((text, id) => text ?? `[PAD${id}]`);
  // Without an end token llama.cpp would stop at an ordinary one, so name one that is never generated.
  const neverWritten = tokens.indexOf(byteFallback ? '<0xFF>' : BYTE_OUTSIDE_UTF8);
  const optional = {
    'tokenizer.ggml.bos_token_id': bos,
    'tokenizer.ggml.eos_token_id': eos ?? (neverWritten >= 0 ? neverWritten : undefined),
    'tokenizer.ggml.unknown_token_id': unknown,
    'tokenizer.ggml.padding_token_id': padding,
    'tokenizer.chat_template': tokenizer.chatTemplates.get('default'),
  };
  const { ids: frame } = await tokenizer.encode('', { framed: true });
  return {
    ...splitting,
    'tokenizer.ggml.tokens': tokens,
    'tokenizer.ggml.token_type': Int32Array.from(texts, typeOf),
    ...(byteFallback
      ? { 'tokenizer.ggml.scores': mergeScores(tokens, merges) }
      : { 'tokenizer.ggml.merges': merges.map((pair) => pair.join(' ')) }),
    'tokenizer.ggml.add_bos_token': frame.length > 0 && frame[0] === bos,
    ...(withoutUndefined(optional) as Metadata),
  };
}
