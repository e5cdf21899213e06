/** The ids of the tokens that start, end and separate texts. */
import { z } from 'zod';
import { anObject, MODEL_CONFIG_FILE } from '../model/config.js';
import {
  GENERATION_CONFIG_FILE,
  parseSettings,
  SPECIAL_TOKENS_FILE,
  TOKENIZER_CONFIG_FILE,
  type TokenizerFiles,
} from '../model/tokenizer-files.js';
import { isOnlyDefault, type TokenizerSettings } from './settings.js';

/** A chat model's `eos_token` ends a turn, but its training documents were separated by one of these. */
const END_OF_TEXT_NAMES = ['<|endoftext|>', '<|end_of_text|>'];

const token = z
  .union([z.string(), z.object({ content: z.string() }).transform(({ content }) => content)], {
    error: 'must be the text of a token',
  })
  .nullish();
const namesSchema = z.object(
  { bos_token: token, eos_token: token, unk_token: token, pad_token: token },
  anObject,
);
const ids = z
  .union([z.int(), z.array(z.int()), z.null()], { error: 'must be a token id, or a list of them' })
  .optional()
  .transform((given) => [given ?? []].flat().filter((id) => id >= 0));
const idsSchema = z.object({ bos_token_id: ids, eos_token_id: ids }, anObject);

export interface SpecialTokens {
  readonly bos?: number;
  readonly eos?: number;
  readonly unknown?: number;
  readonly padding?: number;
  /** The separator between documents. */
  readonly endOfText?: number;
  /** Any of these ends a generated text. */
  readonly stops: readonly number[];
}

/** A tokenizer of version 1 has no `settings`. */
export function readSpecialTokens(
  files: TokenizerFiles,
  settings: TokenizerSettings | undefined,
  idOf: (token: string) => number | undefined,
): SpecialTokens {
  const names = [TOKENIZER_CONFIG_FILE, SPECIAL_TOKENS_FILE].map((name) =>
    parseSettings(files, name, namesSchema),
  );
  const generation = parseSettings(files, GENERATION_CONFIG_FILE, idsSchema);
  const model = parseSettings(files, MODEL_CONFIG_FILE, idsSchema);
  const isReal = (text: string) => !(settings && isOnlyDefault(files, settings, text));
  const idsOf = (tokens: (string | null | undefined)[]) =>
    tokens.flatMap((text) => (text && isReal(text) ? (idOf(text) ?? []) : []));
  function named(role: keyof z.infer<typeof namesSchema>): number[] {
    const resolved = settings?.named.get(role)?.content;
    return idsOf(resolved === undefined ? names.map((each) => each[role]) : [resolved]);
  }

  // Beside a generation config, config.json often keeps its class's default id, which may be an ordinary token.
  const isOverridden = settings && generation.eos_token_id.length > 0;
  const ends = [
    ...named('eos_token'),
    ...generation.eos_token_id,
    ...(isOverridden ? [] : model.eos_token_id),
  ];
  const documentEnds = idsOf(END_OF_TEXT_NAMES);
  return {
    bos: named('bos_token')[0] ?? generation.bos_token_id[0] ?? model.bos_token_id[0],
    eos: ends[0] ?? documentEnds[0],
    unknown: named('unk_token')[0],
    padding: named('pad_token')[0],
    endOfText: documentEnds[0] ?? ends[0],
    stops: [...new Set([...ends, ...documentEnds])],
  };
}
