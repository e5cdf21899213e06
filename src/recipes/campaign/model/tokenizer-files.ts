/** A model's tokenizer files, which travel with its artifact and exports, and the special tokens that they name. */
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { z } from 'zod';
import { conform } from '../../../formats/schema.js';
import { parseJson } from '../../../formats/strict-json.js';
import { readUserText } from '../../../platform/files/text.js';
import { anObject, MODEL_CONFIG_FILE } from './config.js';

export const TOKENIZER_FILE = 'tokenizer.json';
export const TOKENIZER_CONFIG_FILE = 'tokenizer_config.json';
export const GENERATION_CONFIG_FILE = 'generation_config.json';
const SPECIAL_TOKENS_FILE = 'special_tokens_map.json';
const CHAT_TEMPLATE_FILE = 'chat_template.jinja';
export const TOKENIZER_FILES: readonly string[] = [
  TOKENIZER_FILE,
  TOKENIZER_CONFIG_FILE,
  SPECIAL_TOKENS_FILE,
  GENERATION_CONFIG_FILE,
  CHAT_TEMPLATE_FILE,
];

export interface TokenizerFiles {
  /** The folder or artifact that they came from, for errors. */
  readonly origin: string;
  /** The text of each file, by name. Only tokenizer.json is always there. */
  readonly texts: Readonly<Record<string, string>>;
  /** The text of the model's config.json, which may also name special tokens. */
  readonly modelConfig?: string;
}

export function tokenizerFilesIn(folder: string): string[] {
  return TOKENIZER_FILES.filter((name) => existsSync(join(folder, name)));
}

export function readTokenizerFiles(folder: string): TokenizerFiles {
  const read = (name: string) => readUserText(join(folder, name), 'tokenizer');
  const names = [...new Set([TOKENIZER_FILE, ...tokenizerFilesIn(folder)])];
  return {
    origin: folder,
    texts: Object.fromEntries(names.map((name) => [name, read(name)])),
    modelConfig: existsSync(join(folder, MODEL_CONFIG_FILE)) ? read(MODEL_CONFIG_FILE) : undefined,
  };
}

/** Parses one of the JSON files. A missing one counts as `{}`. */
function parseSettings<Value>(files: TokenizerFiles, name: string, schema: z.ZodType<Value>): Value {
  const text = name === MODEL_CONFIG_FILE ? files.modelConfig : files.texts[name];
  const location = join(files.origin, name);
  return conform(schema, parseJson(text ?? '{}', location, Number), location);
}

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
  /** The separator between documents. */
  readonly endOfText?: number;
  /** Any of these ends a generated text. */
  readonly stops: readonly number[];
}

export function readSpecialTokens(
  files: TokenizerFiles,
  idOf: (token: string) => number | undefined,
): SpecialTokens {
  const names = [TOKENIZER_CONFIG_FILE, SPECIAL_TOKENS_FILE].map((name) =>
    parseSettings(files, name, namesSchema),
  );
  const configs = [GENERATION_CONFIG_FILE, MODEL_CONFIG_FILE].map((name) =>
    parseSettings(files, name, idsSchema),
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

export function readChatTemplate(files: TokenizerFiles): string | undefined {
  const given =
    files.texts[CHAT_TEMPLATE_FILE] ??
    parseSettings(files, TOKENIZER_CONFIG_FILE, templateSchema).chat_template;
  return Array.isArray(given) ? given.find(({ name }) => name === 'default')?.template : (given ?? undefined);
}
