/** What a tokenizer's settings files declare, with the precedence and defaults that transformers 5 gives them. */
import { z } from 'zod';
import { findFamily } from '../../../models/families.js';
import { anObject, MODEL_CONFIG_FILE } from '../model/config.js';
import {
  ADDED_TOKENS_FILE,
  parseSettings,
  SPECIAL_TOKENS_FILE,
  TOKENIZER_CONFIG_FILE,
  type TokenizerFiles,
} from '../model/tokenizer-files.js';

/** A token that is matched in the text before the rest is split, as tokenizer.json lists it. */
export interface AddedToken {
  readonly content: string;
  readonly single_word: boolean;
  readonly lstrip: boolean;
  readonly rstrip: boolean;
  readonly normalized: boolean;
  readonly special: boolean;
}

export function addedToken(given: Partial<AddedToken> & Pick<AddedToken, 'content'>): AddedToken {
  const { content, single_word = false, lstrip = false, rstrip = false, special = false } = given;
  return { content, single_word, lstrip, rstrip, normalized: given.normalized ?? !special, special };
}

/** The classes that rebuild a tokenizer from its vocabulary and merges, with their default tokens. */
const CLASS_TOKENS = {
  LlamaTokenizer: { bos_token: '<s>', eos_token: '</s>', unk_token: '<unk>' },
  GPT2Tokenizer: { bos_token: '<|endoftext|>', eos_token: '<|endoftext|>', unk_token: '<|endoftext|>' },
  Qwen2Tokenizer: { eos_token: '<|endoftext|>', unk_token: '<|endoftext|>', pad_token: '<|endoftext|>' },
};
export type TokenizerClass = keyof typeof CLASS_TOKENS;

/** In the order in which missing ones get their ids. */
export const TOKEN_ROLES = ['bos', 'eos', 'unk', 'sep', 'pad', 'cls', 'mask'].map((role) => `${role}_token`);

const notAToken = { error: 'must be the text of a token' };
const option = z.boolean({ error: 'must be true or false' }).nullish();
const flag = option.transform((given) => given ?? undefined);
const tokenWithFlags = z.object(
  {
    content: z.string(notAToken),
    single_word: flag,
    lstrip: flag,
    rstrip: flag,
    normalized: flag,
    special: flag,
  },
  { error: 'must be an object with the "content" of a token' },
);
const token = z.union(
  [
    z.string().transform((content) => addedToken({ content, special: true })),
    tokenWithFlags.transform((given) => addedToken({ ...given, special: given.special ?? true })),
  ],
  notAToken,
);
const tokenList = z
  .union([z.array(token), z.record(z.string(), token)], { error: 'must be a list of tokens' })
  .nullish();
const namesSchema = z.looseObject(
  {
    ...Object.fromEntries(TOKEN_ROLES.map((role) => [role, token.nullish()])),
    additional_special_tokens: tokenList,
    extra_special_tokens: tokenList,
  },
  anObject,
);
const className = z.string({ error: 'must be the name of a class' }).nullish();
const configSchema = namesSchema.extend({
  tokenizer_class: className,
  added_tokens_decoder: z
    .record(z.string().regex(/^\d+$/), tokenWithFlags, { error: 'must map token ids to tokens' })
    .optional(),
  add_prefix_space: option,
  legacy: option,
  fix_mistral_regex: option,
  split_special_tokens: option,
  sanitize_control_tokens: option,
});
const modelSchema = z.looseObject({ tokenizer_class: className }, anObject);
const addedSchema = z.record(z.string(), z.int({ error: 'must be a token id' }), anObject);

export interface TokenizerSettings {
  /** Undefined if transformers uses tokenizer.json as it is. */
  readonly tokenizerClass?: TokenizerClass;
  readonly config: z.infer<typeof configSchema>;
  readonly model: z.infer<typeof modelSchema>;
  /** The tokens that have a role, by the name of their variable in a chat template, such as `bos_token`. */
  readonly named: ReadonlyMap<string, AddedToken>;
  /** Special tokens without a role. */
  readonly extra: readonly AddedToken[];
  /** The added tokens of tokenizer_config.json, or else of added_tokens.json, by id. */
  readonly listed: ReadonlyMap<number, AddedToken>;
}

/** Whether a token exists only because the class has it as a default. The model has never seen such a token. */
export function isOnlyDefault(
  files: TokenizerFiles,
  { tokenizerClass }: TokenizerSettings,
  text: string,
): boolean {
  const defaults: string[] = tokenizerClass ? Object.values(CLASS_TOKENS[tokenizerClass]) : [];
  return defaults.includes(text) && !Object.values(files.texts).some((file) => file.includes(text));
}

/** Returns the class that AutoTokenizer gives every model of this type, if it is one that rebuilds the tokenizer. */
export function forcedClass(modelType: string): TokenizerClass | undefined {
  return knownClass(findFamily(modelType)?.tokenizer.forcedClass);
}

function knownClass(name = ''): TokenizerClass | undefined {
  const base = name.replace(/Fast$/, '');
  return Object.hasOwn(CLASS_TOKENS, base) ? (base as TokenizerClass) : undefined;
}

function chooseClass(
  { config, model }: Pick<TokenizerSettings, 'config' | 'model'>,
  isByteLevel: boolean,
): TokenizerClass | undefined {
  const traits = findFamily(model.model_type)?.tokenizer;
  const name = knownClass(
    traits?.forcedClass ?? config.tokenizer_class ?? model.tokenizer_class ?? traits?.defaultClass,
  );
  // Converted models often name a class that cannot read their kind of vocabulary.
  return (name === 'LlamaTokenizer') === isByteLevel ? undefined : name;
}

type Names = z.infer<typeof namesSchema>;
type TokenList = Names['extra_special_tokens'];
const asList = (tokens: TokenList) => (Array.isArray(tokens) ? tokens : []);
const asNamed = (tokens: TokenList) => (Array.isArray(tokens) ? [] : Object.entries(tokens ?? {}));

function namedTokens(config: Names, map: Names, tokenizerClass?: TokenizerClass): Map<string, AddedToken> {
  const given: Record<string, unknown> = {
    ...(tokenizerClass && CLASS_TOKENS[tokenizerClass]),
    ...config,
    ...map,
  };
  const ownRoles = Object.keys(given).filter((key) => key.endsWith('_token') && !TOKEN_ROLES.includes(key));
  const byRole = [...TOKEN_ROLES, ...ownRoles].flatMap((role) => {
    const value = token.safeParse(given[role]).data;
    return value ? [[role, value] as const] : [];
  });
  return new Map([...byRole, ...asNamed(config.extra_special_tokens), ...asNamed(map.extra_special_tokens)]);
}

function extraTokens(config: Names, map: Names): AddedToken[] {
  const { extra_special_tokens: extra, additional_special_tokens: additional } = config;
  const hasExtra = Object.keys(extra ?? {}).length > 0;
  const lists = [hasExtra ? extra : (additional ?? extra), map.extra_special_tokens];
  return lists.some(Array.isArray) ? lists.flatMap(asList) : asList(map.additional_special_tokens);
}

export function readTokenizerSettings(files: TokenizerFiles, isByteLevel: boolean): TokenizerSettings {
  const config = parseSettings(files, TOKENIZER_CONFIG_FILE, configSchema);
  const model = parseSettings(files, MODEL_CONFIG_FILE, modelSchema);
  const tokenizerClass = chooseClass({ config, model }, isByteLevel);
  // `added_tokens_decoder` replaced two older files, which are read only in its absence.
  const decoder = config.added_tokens_decoder;
  const map = decoder ? {} : parseSettings(files, SPECIAL_TOKENS_FILE, namesSchema);
  const named = namedTokens(config, map, tokenizerClass);
  const extra = extraTokens(config, map);

  const specials = new Set([...named.values(), ...extra].map(({ content }) => content));
  const listed = decoder
    ? Object.entries(decoder).map(([id, given]) => [Number(id), addedToken(given)] as const)
    : Object.entries(parseSettings(files, ADDED_TOKENS_FILE, addedSchema)).map(
        ([content, id]) => [id, addedToken({ content, special: specials.has(content) })] as const,
      );
  return { tokenizerClass, config, model, named, extra, listed: new Map(listed) };
}
