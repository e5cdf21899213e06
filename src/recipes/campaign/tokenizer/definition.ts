/** The tokenizer.json that transformers works with: the file, changed by its class and settings. */
import { findFamily } from '../../../models/families.js';
import { addedToken, type AddedToken, type TokenizerSettings } from './settings.js';

export type Step = Readonly<Record<string, unknown>>;

/** The parts of tokenizer.json that are read or changed here. The Rust library has validated all of it. */
export interface Definition {
  readonly added_tokens?: readonly (AddedToken & { readonly id: number })[];
  readonly normalizer?: Step | null;
  readonly pre_tokenizer?: Step | null;
  readonly decoder?: Step | null;
  readonly model: Step;
}

const wordPattern = (digits: string) =>
  String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|${digits}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;
const [UPPER, LOWER] = [String.raw`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`, String.raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}]`];

/** The regular expressions by which byte-level tokenizers split a text into words. */
export const WORD_PATTERNS = {
  llama3: wordPattern(String.raw`\p{N}{1,3}`),
  qwen: wordPattern(String.raw`\p{N}`),
  tekken: String.raw`[^\r\n\p{L}\p{N}]?${UPPER}*${LOWER}+|[^\r\n\p{L}\p{N}]?${UPPER}+${LOWER}*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`,
};

export function splitStep(pattern: string): Step {
  return { type: 'Split', pattern: { Regex: pattern }, behavior: 'Isolated', invert: false };
}

/** Returns the steps of a sequence, or the single step as a list. */
export function stepsOf(step: Step | null | undefined): Step[] {
  const sequence = (step?.pretokenizers ?? step?.normalizers ?? step?.decoders) as Step[] | undefined;
  return sequence?.flatMap(stepsOf) ?? (step ? [step] : []);
}

export function isByteLevel({ pre_tokenizer: preTokenizer, decoder }: Definition): boolean {
  return [preTokenizer, decoder].flatMap(stepsOf).some(({ type }) => type === 'ByteLevel');
}

function byteLevelStep({ config }: TokenizerSettings, usesRegex: boolean): Step {
  const spaceFirst = config.add_prefix_space ?? false;
  return { type: 'ByteLevel', add_prefix_space: spaceFirst, trim_offsets: true, use_regex: usesRegex };
}

/** Returns SentencePiece's decoder. `spaceFirst` says that encoding adds a space, which this removes. */
export function byteFallbackDecoder(spaceFirst: boolean): Step {
  const decoders = [
    { type: 'Replace', pattern: { String: '▁' }, content: ' ' },
    { type: 'ByteFallback' },
    { type: 'Fuse' },
    ...(spaceFirst ? [{ type: 'Strip', content: ' ', start: 1, stop: 0 }] : []),
  ];
  return { type: 'Sequence', decoders };
}

function asLlama({ model }: Definition, { config }: TokenizerSettings): Partial<Definition> {
  const spaceFirst = config.add_prefix_space ?? true;
  const scheme = config.legacy ? 'always' : 'first';
  return {
    normalizer: null,
    pre_tokenizer: {
      type: 'Metaspace',
      replacement: '▁',
      prepend_scheme: spaceFirst ? scheme : 'never',
      split: false,
    },
    decoder: byteFallbackDecoder(spaceFirst),
    model: { ...model, byte_fallback: true },
  };
}

/** Returns the parts that the tokenizer's class replaces. */
export function classParts(file: Definition, settings: TokenizerSettings): Partial<Definition> {
  if (!('merges' in file.model)) return {};
  switch (settings.tokenizerClass) {
    case 'LlamaTokenizer':
      return asLlama(file, settings);
    case 'Qwen2Tokenizer': {
      const pretokenizers = [splitStep(WORD_PATTERNS.qwen), byteLevelStep(settings, false)];
      return {
        normalizer: { type: 'NFC' },
        pre_tokenizer: { type: 'Sequence', pretokenizers },
        model: file.model.ignore_merges ? { ...file.model, ignore_merges: false } : file.model,
      };
    }
    case 'GPT2Tokenizer':
      // transformers would also drop any further step, such as SmolLM2's for digits. The model was trained with it.
      return file.pre_tokenizer?.type === 'ByteLevel' ? { pre_tokenizer: byteLevelStep(settings, true) } : {};
    default:
      return {};
  }
}

const MIN_TEKKEN_TOKENS = 100_000;

/** Some Mistral models were published with the wrong pattern, and their settings ask for the right one. */
function mistralParts(file: Definition, { config, model }: TokenizerSettings): Partial<Definition> {
  const savedBy = Number.parseInt(
    typeof model.transformers_version === 'string' ? model.transformers_version : '4',
  );
  const isAsked = config.fix_mistral_regex && findFamily(model.model_type)?.tokenizer.takesRegexFix;
  if (!isAsked || savedBy >= 5) return {};
  if (Object.keys(file.model.vocab as object).length <= MIN_TEKKEN_TOKENS) return {};
  const steps = stepsOf(file.pre_tokenizer).slice(file.pre_tokenizer?.type === 'Sequence' ? 1 : 0);
  return { pre_tokenizer: { type: 'Sequence', pretokenizers: [splitStep(WORD_PATTERNS.tekken), ...steps] } };
}

/** Returns every added token, in the order in which those that are new get their ids. */
function allAddedTokens(file: Definition, settings: TokenizerSettings): AddedToken[] {
  const { config, named, extra, listed, tokenizerClass } = settings;
  const inFile = file.added_tokens ?? [];
  const tokens = new Map(inFile.map((token) => [token.content, addedToken(token)]));
  const idsInFile = new Set(inFile.map(({ id }) => id));
  for (const [id, token] of [...listed].sort(([left], [right]) => left - right)) {
    // Of two tokens with one id, tokenizer_config.json's outranks the file's, which outranks added_tokens.json's.
    if (config.added_tokens_decoder || !idsInFile.has(id)) tokens.set(token.content, token);
  }
  const withRole = new Set([...named.values()].map(({ content }) => content));
  for (const token of [...named.values(), ...extra]) {
    const { content } = token;
    const known = tokens.get(content) ?? token;
    const isReset = tokenizerClass === 'Qwen2Tokenizer';
    const special = known.special || withRole.has(content);
    tokens.set(content, isReset ? addedToken({ content, special: true }) : { ...known, special });
  }
  return [...tokens.values()].filter(({ content }) => content !== '');
}

/** Numbers added tokens as the Rust library does, whatever ids their files claim. */
function numbered(tokens: readonly AddedToken[], { vocab }: Step): Definition['added_tokens'] {
  // A Unigram model lists pairs of a token and its score.
  const ids = Array.isArray(vocab)
    ? Object.fromEntries((vocab as [string, number][]).map(([text], id) => [text, id]))
    : (vocab as Record<string, number>);
  let next = Object.keys(ids).length;
  return tokens.map((token) => {
    const id = (Object.hasOwn(ids, token.content) ? ids[token.content] : undefined) ?? next;
    next = Math.max(next, id + 1);
    return { id, ...token };
  });
}

export function resolveDefinition(file: Definition, settings: TokenizerSettings): Definition {
  const added = numbered(allAddedTokens(file, settings), file.model);
  return {
    ...file,
    ...classParts(file, settings),
    ...mistralParts(file, settings),
    ...(added?.length && { added_tokens: added }),
  };
}
