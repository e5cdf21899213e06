/** The ways of splitting text that llama.cpp has names for, as GGUF keys and as steps of a tokenizer.json. */
import { splitStep, WORD_PATTERNS, type Step } from './definition.js';

export const TOKEN_TYPES = { normal: 1, unknown: 2, control: 3, userDefined: 4, unused: 5, byte: 6 } as const;

export interface KnownSplitting {
  readonly metadata: Readonly<Record<string, string | boolean>>;
  readonly normalizers?: readonly Step[];
  readonly preTokenizers: readonly Step[];
  readonly ignoreMerges?: boolean;
  readonly byteFallback?: boolean;
  readonly difference?: string;
}

const GPT2 = { type: 'ByteLevel', add_prefix_space: false, use_regex: true };

const byRegex = (pattern: string) => [splitStep(pattern), { ...GPT2, use_regex: false }];
const byteLevel = (pre: string) => ({ 'tokenizer.ggml.model': 'gpt2', 'tokenizer.ggml.pre': pre });
const sentencePiece = (spaceFirst: boolean) => ({
  byteFallback: true,
  metadata: {
    'tokenizer.ggml.model': 'llama',
    'tokenizer.ggml.pre': 'default',
    'tokenizer.ggml.add_space_prefix': spaceFirst,
  },
});

const metaspace = (scheme: string) => ({
  type: 'Metaspace',
  replacement: '▁',
  prepend_scheme: scheme,
  split: false,
});

export const KNOWN_SPLITTINGS: readonly KnownSplitting[] = [
  { metadata: byteLevel('gpt-2'), preTokenizers: [GPT2] },
  { metadata: byteLevel('smollm'), preTokenizers: [{ type: 'Digits', individual_digits: true }, GPT2] },
  { metadata: byteLevel('llama-bpe'), preTokenizers: byRegex(WORD_PATTERNS.llama3), ignoreMerges: true },
  { metadata: byteLevel('dbrx'), preTokenizers: byRegex(WORD_PATTERNS.llama3) },
  { metadata: byteLevel('qwen2'), preTokenizers: byRegex(WORD_PATTERNS.qwen) },
  {
    metadata: byteLevel('qwen2'),
    preTokenizers: byRegex(WORD_PATTERNS.qwen),
    normalizers: [{ type: 'NFC' }],
    difference: 'llama.cpp does not normalise, so its ids differ for text that is not in NFC',
  },
  {
    metadata: byteLevel('tekken'),
    preTokenizers: byRegex(WORD_PATTERNS.tekken),
    ignoreMerges: true,
    difference:
      'llama.cpp knows the case of ASCII letters only, so its ids may differ for words with other letters or with combining marks',
  },
  {
    ...sentencePiece(true),
    preTokenizers: [],
    normalizers: [
      { type: 'Prepend', prepend: '▁' },
      { type: 'Replace', pattern: { String: ' ' }, content: '▁' },
    ],
  },
  { ...sentencePiece(false), preTokenizers: [metaspace('never')] },
  {
    ...sentencePiece(true),
    preTokenizers: [metaspace('always')],
    difference:
      'llama.cpp adds a space even before a space (prepend_scheme "always" does not), so the ids of such a plain prompt differ',
  },
  {
    ...sentencePiece(true),
    preTokenizers: [metaspace('first')],
    difference:
      'llama.cpp adds a space after each special token and before a leading space (prepend_scheme "first" does not), so the ids of such text differ',
  },
];

/** Other names that llama.cpp gives to the same splittings. */
const SYNONYMS = new Map<unknown, string>([
  ['llama3', 'llama-bpe'],
  ['llama-v3', 'llama-bpe'],
  ['smaug-bpe', 'dbrx'],
  ['deepseek-r1-qwen', 'qwen2'],
]);

/** Returns the splitting that a file's keys ask for, in the form that behaves as llama.cpp does. */
export function splittingNamed(keys: Readonly<Record<string, unknown>>): KnownSplitting | undefined {
  const pre = keys['tokenizer.ggml.pre'] ?? 'default';
  const given: Record<string, unknown> = {
    'tokenizer.ggml.add_space_prefix': true,
    ...keys,
    'tokenizer.ggml.pre': SYNONYMS.get(pre) ?? pre,
  };
  return KNOWN_SPLITTINGS.find(({ metadata }) =>
    Object.entries(metadata).every(([key, value]) => given[key] === value),
  );
}
