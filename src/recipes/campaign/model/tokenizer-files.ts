/** A model's tokenizer files, which travel with its artifact and exports. */
import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import type { z } from 'zod';
import { TritiumError } from '../../../errors.js';
import { conform } from '../../../formats/schema.js';
import { parseJson } from '../../../formats/strict-json.js';
import { readUserText } from '../../../platform/files/text.js';
import { isFolder } from '../../../platform/run-folder.js';
import { MODEL_CONFIG_FILE } from './config.js';

export const TOKENIZER_FILE = 'tokenizer.json';
export const TOKENIZER_CONFIG_FILE = 'tokenizer_config.json';
export const GENERATION_CONFIG_FILE = 'generation_config.json';
export const SPECIAL_TOKENS_FILE = 'special_tokens_map.json';
export const ADDED_TOKENS_FILE = 'added_tokens.json';
export const CHAT_TEMPLATE_FILE = 'chat_template.jinja';
const TEMPLATES_FOLDER = 'additional_chat_templates';
const NAMED_TEMPLATE = /^additional_chat_templates\/([^/\0]+)\.jinja$/;

/**
 * How tokenizer files become ids and exports. Runs record it, so that a stored run repeats its own results.
 *
 * 1. tokenizer.json alone gives the ids, and nothing is added to a text or a window.
 * 2. The files are read as transformers reads them, and documents and windows start as a prompt does.
 */
export type TokenizerVersion = 1 | 2;
export const TOKENIZER_VERSION = 2;

const VERSION_1_FILES = [
  TOKENIZER_FILE,
  TOKENIZER_CONFIG_FILE,
  SPECIAL_TOKENS_FILE,
  GENERATION_CONFIG_FILE,
  CHAT_TEMPLATE_FILE,
];
/** The files with fixed names. `isTokenizerFile` also knows the named chat templates. */
export const TOKENIZER_FILES: readonly string[] = [...VERSION_1_FILES, ADDED_TOKENS_FILE];
/** Vocabularies that transformers converts as it loads them. */
const OTHER_VOCABULARIES = ['tokenizer.model', 'tekken.json', 'vocab.json'];

export interface TokenizerFiles {
  /** The folder or artifact that they came from, for errors. */
  readonly origin: string;
  /** The text of each file, by its path in the folder. Only tokenizer.json is always there. */
  readonly texts: Readonly<Record<string, string>>;
  /** The text of the model's config.json, which may also name special tokens. */
  readonly modelConfig?: string;
}

/** Returns the name of the chat template at this path, unless it is the default one or no template. */
export function templateNameOf(path: string): string | undefined {
  return NAMED_TEMPLATE.exec(path)?.[1];
}

export function templateFileOf(name: string): string {
  return `${TEMPLATES_FOLDER}/${name}.jinja`;
}

export function isTokenizerFile(path: string): boolean {
  return TOKENIZER_FILES.includes(path) || NAMED_TEMPLATE.test(path);
}

export function tokenizerFilesIn(folder: string, version: TokenizerVersion = TOKENIZER_VERSION): string[] {
  const templates = join(folder, TEMPLATES_FOLDER);
  const named = (isFolder(templates) ? readdirSync(templates) : [])
    .map((name) => `${TEMPLATES_FOLDER}/${name}`)
    .filter(isTokenizerFile);
  const candidates = version === 1 ? VERSION_1_FILES : [...TOKENIZER_FILES, ...named.sort()];
  return candidates.filter((name) => existsSync(join(folder, name)));
}

function requireTokenizerFile(folder: string): void {
  if (existsSync(join(folder, TOKENIZER_FILE))) return;
  const other = OTHER_VOCABULARIES.find((name) => existsSync(join(folder, name)));
  if (other === undefined) {
    if (!existsSync(join(folder, MODEL_CONFIG_FILE))) return;
    // A model's `save_pretrained` writes no tokenizer, so a merge is often saved without one.
    throw new TritiumError(
      'input',
      `${folder} has a model but no ${TOKENIZER_FILE}; save its tokenizer there too: AutoTokenizer.from_pretrained(BASE).save_pretrained(FOLDER)`,
    );
  }
  throw new TritiumError(
    'input',
    `${folder} has ${other} but no ${TOKENIZER_FILE}; write one with transformers: AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)`,
  );
}

export function readTokenizerFiles(
  folder: string,
  names: readonly string[] = tokenizerFilesIn(folder),
): TokenizerFiles {
  requireTokenizerFile(folder);
  const read = (name: string) => readUserText(join(folder, name), 'tokenizer');
  return {
    origin: folder,
    texts: Object.fromEntries([...new Set([TOKENIZER_FILE, ...names])].map((name) => [name, read(name)])),
    modelConfig: existsSync(join(folder, MODEL_CONFIG_FILE)) ? read(MODEL_CONFIG_FILE) : undefined,
  };
}

/** Python writes an unlimited `model_max_length` as Infinity, which JSON lacks. */
const UNLIMITED_LENGTH = /("(?:model_max_length|max_len)"\s*:\s*)Infinity\b/g;

/** Returns a settings file as valid JSON. A missing one counts as `{}`. */
export function settingsText(files: TokenizerFiles, name: string): string {
  const text = name === MODEL_CONFIG_FILE ? files.modelConfig : files.texts[name];
  return text?.replace(UNLIMITED_LENGTH, (_, key: string) => `${key}1e30`) ?? '{}';
}

export function parseSettings<Value>(files: TokenizerFiles, name: string, schema: z.ZodType<Value>): Value {
  const location = join(files.origin, name);
  return conform(schema, parseJson(settingsText(files, name), location, Number), location);
}
