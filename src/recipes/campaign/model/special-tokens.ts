/** A model's special tokens and chat template, which up to five files have a say in. */
import { z } from 'zod';
import { MODEL_CONFIG_FILE } from './config.js';
import {
  CHAT_TEMPLATE_FILE,
  GENERATION_CONFIG_FILE,
  settingsIn,
  SPECIAL_TOKENS_FILE,
  TOKENIZER_CONFIG_FILE,
  type TokenizerFiles,
} from './tokenizer-files.js';

/** A chat model names the end of a turn as its `eos_token`, but its documents were parted by one of these. */
const END_OF_TEXT_NAMES = ['<|endoftext|>', '<|end_of_text|>'];

const anObject = { error: 'must hold a JSON object; download or save the model again' };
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
const templateSchema = z.object(
  {
    chat_template: z
      .union([z.string(), z.array(z.object({ name: z.string(), template: z.string() }))], {
        error: 'must be a template, or a list of named ones',
      })
      .nullish(),
  },
  anObject,
);

export interface SpecialTokens {
  readonly bos?: number;
  readonly eos?: number;
  readonly unknown?: number;
  readonly padding?: number;
  /** What goes between documents. */
  readonly endOfText?: number;
  /** Any of these ends a generated text. */
  readonly stops: readonly number[];
}

export function specialTokensOf(
  files: TokenizerFiles,
  idOf: (token: string) => number | undefined,
): SpecialTokens {
  const names = [TOKENIZER_CONFIG_FILE, SPECIAL_TOKENS_FILE].map((name) =>
    settingsIn(files, name, namesSchema),
  );
  const configs = [GENERATION_CONFIG_FILE, MODEL_CONFIG_FILE].map((name) =>
    settingsIn(files, name, idsSchema),
  );
  const idsOf = (tokens: (string | null | undefined)[]) =>
    tokens.flatMap((text) => (text ? (idOf(text) ?? []) : []));
  const named = (key: keyof z.infer<typeof namesSchema>) => idsOf(names.map((each) => each[key]));

  const ends = [...named('eos_token'), ...configs.flatMap((config) => config.eos_token_id)];
  const documentEnds = idsOf(END_OF_TEXT_NAMES);
  return {
    bos: named('bos_token')[0] ?? configs.flatMap((config) => config.bos_token_id)[0],
    eos: ends[0] ?? documentEnds[0],
    unknown: named('unk_token')[0],
    padding: named('pad_token')[0],
    endOfText: documentEnds[0] ?? ends[0],
    stops: [...new Set([...ends, ...documentEnds])],
  };
}

export function chatTemplateOf(files: TokenizerFiles): string | undefined {
  const given =
    files.texts[CHAT_TEMPLATE_FILE] ?? settingsIn(files, TOKENIZER_CONFIG_FILE, templateSchema).chat_template;
  return Array.isArray(given) ? given.find(({ name }) => name === 'default')?.template : (given ?? undefined);
}
