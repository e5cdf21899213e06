/** The files that turn text into a model's tokens. They travel with its artifact and its exports. */
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import type { z } from 'zod';
import { parseJson } from '../../../formats/strict-json.js';
import { conform } from '../../../formats/schema.js';
import { readUserText } from '../../../platform/files/text.js';
import { MODEL_CONFIG_FILE } from './config.js';

export const TOKENIZER_FILE = 'tokenizer.json';
export const TOKENIZER_CONFIG_FILE = 'tokenizer_config.json';
export const GENERATION_CONFIG_FILE = 'generation_config.json';
export const SPECIAL_TOKENS_FILE = 'special_tokens_map.json';
export const CHAT_TEMPLATE_FILE = 'chat_template.jinja';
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
  /** By name. Only tokenizer.json is always there. */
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

/** What the schema makes of one of the JSON files. An absent one counts as `{}`. */
export function settingsIn<Value>(files: TokenizerFiles, name: string, schema: z.ZodType<Value>): Value {
  const text = name === MODEL_CONFIG_FILE ? files.modelConfig : files.texts[name];
  const place = join(files.origin, name);
  return conform(schema, parseJson(text ?? '{}', place, Number), place);
}
