/** llama.cpp does not read how a tokenizer splits text. It has its own list of ways, and is told one by name. */
import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import type { GgufValue } from '../formats/gguf.js';

const step = z.looseObject({ type: z.string() });
export const normalizerSchema = step.extend({ normalizers: z.array(step).optional() }).nullish();
export const preTokenizerSchema = step.extend({ pretokenizers: z.array(step).optional() }).nullish();
type Step = z.infer<typeof step>;

export interface Splitting {
  readonly normalizers: readonly Step[];
  readonly preTokenizers: readonly Step[];
  readonly ignoreMerges: boolean;
  readonly byteFallback: boolean;
}

type Pattern = Readonly<Record<string, unknown>>;

interface KnownSplitting {
  readonly metadata: Readonly<Record<string, GgufValue>>;
  readonly normalizers?: readonly Pattern[];
  readonly preTokenizers: readonly Pattern[];
  readonly ignoreMerges?: boolean;
  readonly byteFallback?: boolean;
}

/** What a step means when it leaves a key out. */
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

/** The keys that make llama.cpp split text in this way, if it has it. */
export function splittingMetadata(splitting: Splitting): KnownSplitting['metadata'] | undefined {
  return KNOWN.find(
    (known) =>
      matches(splitting.normalizers, known.normalizers) &&
      matches(splitting.preTokenizers, known.preTokenizers) &&
      splitting.ignoreMerges === (known.ignoreMerges ?? false) &&
      splitting.byteFallback === (known.byteFallback ?? false),
  )?.metadata;
}
