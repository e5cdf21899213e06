/** The tokenizer files of an export for transformers, written so that it tokenises and stops as tritium does. */
import { isDeepStrictEqual } from 'node:util';
import { LosslessNumber, stringify } from 'lossless-json';
import { parseJson } from '../../../formats/strict-json.js';
import {
  GENERATION_CONFIG_FILE,
  settingsText,
  TOKENIZER_CONFIG_FILE,
  TOKENIZER_FILE,
} from '../model/tokenizer-files.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { classParts } from '../tokenizer/definition.js';
import { forcedClass, TOKEN_ROLES, type TokenizerSettings } from '../tokenizer/settings.js';

/** The class that uses tokenizer.json as it is, in transformers 4 and 5. */
const PLAIN_CLASS = 'PreTrainedTokenizerFast';

export function jsonText(value: object): string {
  return `${stringify(value, null, 2) ?? ''}\n`;
}

/** Floats stay floats. */
function stored({ files }: Tokenizer, name: string): Record<string, unknown> {
  const readNumber = (literal: string) => new LosslessNumber(literal);
  return parseJson(settingsText(files, name), name, readNumber) as Record<string, unknown>;
}

function configText(tokenizer: Tokenizer, { named, config }: TokenizerSettings): string {
  const { special, definition, chatTemplates } = tokenizer;
  // A role would make an ordinary token special, and give a template a variable that it did not have.
  const byId = (id: number | undefined) =>
    chatTemplates.size === 0
      ? definition.added_tokens?.find((token) => token.id === id && token.special)?.content
      : undefined;
  const roles = TOKEN_ROLES.flatMap((role) => (named.has(role) ? [[role, named.get(role)?.content]] : []));
  // A class that AutoTokenizer insists on would take its added tokens from this list alone.
  const byIds = definition.added_tokens?.map(({ id, ...token }) => [id, token] as const) ?? [];
  return jsonText({
    // In transformers 4 the plain class would also return token types, which these models refuse.
    model_input_names: ['input_ids', 'attention_mask'],
    ...stored(tokenizer, TOKENIZER_CONFIG_FILE),
    bos_token: byId(special.bos),
    eos_token: byId(special.eos),
    ...(Object.fromEntries(roles) as object),
    added_tokens_decoder: config.added_tokens_decoder && Object.fromEntries(byIds),
    tokenizer_class: PLAIN_CLASS,
    auto_map: undefined,
  });
}

/** transformers stops only at the ids in this file. */
function generationText(tokenizer: Tokenizer, vocab: number): string {
  const { bos, stops } = tokenizer.special;
  const ends = stops.filter((id) => id < vocab);
  return jsonText({
    bos_token_id: bos,
    ...stored(tokenizer, GENERATION_CONFIG_FILE),
    eos_token_id: ends.length > 0 ? ends : undefined,
    // With this mark, transformers may make the settings again from config.json.
    _from_model_config: undefined,
  });
}

function version1Texts(tokenizer: Tokenizer): Record<string, string> {
  const { bos, eos, stops } = tokenizer.special;
  return {
    [TOKENIZER_CONFIG_FILE]: jsonText({
      tokenizer_class: PLAIN_CLASS,
      bos_token: tokenizer.tokenOf(bos),
      eos_token: tokenizer.tokenOf(eos),
    }),
    [GENERATION_CONFIG_FILE]: jsonText({
      bos_token_id: bos,
      eos_token_id: stops.length > 0 ? stops : undefined,
    }),
    ...tokenizer.files.texts,
  };
}

/** Returns the text of each file, by its path in the export. */
export function hfTokenizerTexts(tokenizer: Tokenizer, vocab: number): Record<string, string> {
  if (!tokenizer.settings) return version1Texts(tokenizer);
  return {
    ...tokenizer.files.texts,
    [TOKENIZER_FILE]: tokenizer.definitionText,
    [TOKENIZER_CONFIG_FILE]: configText(tokenizer, tokenizer.settings),
    [GENERATION_CONFIG_FILE]: generationText(tokenizer, vocab),
  };
}

/** For some model types AutoTokenizer ignores the class that the export names, and may then split differently. */
export function hfDifferences({ definition, settings }: Tokenizer, modelType: string): string[] {
  const tokenizerClass = forcedClass(modelType);
  if (!settings || !tokenizerClass || settings.tokenizerClass === tokenizerClass) return [];
  const rebuilt = { ...definition, ...classParts(definition, { ...settings, tokenizerClass }) };
  if (isDeepStrictEqual(rebuilt, definition)) return [];
  return [
    `AutoTokenizer splits text as ${tokenizerClass} does for every ${modelType} model; load this tokenizer with ${PLAIN_CLASS}`,
  ];
}
