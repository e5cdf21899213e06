/** The files that a campaign reads, which the daemon freezes. */
import { existsSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { TritiumError } from '../../errors.js';
import { weightFiles } from '../../formats/safetensors.js';
import { isTextCorpus } from './corpus.js';
import { MODEL_CONFIG_FILE } from './model/config.js';
import { TOKENIZER_FILE, tokenizerFilesIn } from './model/tokenizer-files.js';
import { CORPUS_KEYS, entriesAt, INPUT_KEYS, inputPath, type Places } from './paths.js';
import type { CampaignParams } from './rules/params.js';

const CORPUS_REMEDY = 'name a JSON file of token ids, a .txt, .md or .jsonl file, or a folder of those';
const INPUT_REMEDIES: Readonly<Record<(typeof INPUT_KEYS)[number], string>> = {
  model_dir: 'name a folder with config.json and safetensors weights',
  corpus: CORPUS_REMEDY,
  evaluation_corpus: CORPUS_REMEDY,
  validation_corpus: CORPUS_REMEDY,
  teacher_cache: 'make it with `tritium campaign teacher-cache`',
};

function needsTokenizer(places: Places): boolean {
  return entriesAt(places, CORPUS_KEYS).some(([, { path }]) => isTextCorpus(path));
}

export function checkInputsExist(places: Places, configPath: string): void {
  function demand(key: string, written: string, file: string, remedy: string, mayBeFolder = false): void {
    if (existsSync(file) && (mayBeFolder || statSync(file).isFile())) return;
    throw new TritiumError(
      'input',
      `${configPath}: ${key} ${JSON.stringify(written)}: there is no file ${file}; ${remedy}`,
    );
  }
  for (const [key, { path, written }] of entriesAt(places, INPUT_KEYS)) {
    const file = key === 'model_dir' ? join(path, MODEL_CONFIG_FILE) : path;
    demand(key, written, file, INPUT_REMEDIES[key], key.endsWith('corpus'));
  }
  if (!needsTokenizer(places)) return;
  const { path, written } = places.model_dir;
  demand('model_dir', written, join(path, TOKENIZER_FILE), "add the model's tokenizer, or give token ids");
}

/**
 * The inputs are the model's files and not its folder, which other programs may add to. For the same reason,
 * a run that has `frozen` this tokenizer goes on without those of its files that have appeared since.
 */
export function inputsOf(params: CampaignParams, places: Places, frozen: readonly string[] = []): string[] {
  const folder = places.model_dir.identity;
  const inputOf = (name: string) => inputPath(params, 'model_dir', name);
  const isFrozen = (name: string) => frozen.includes(inputOf(name));
  const tokenizerFiles = tokenizerFilesIn(folder).filter(
    (name) => isFrozen(name) || !isFrozen(TOKENIZER_FILE),
  );
  // A ladder's artifact carries the tokenizer, if the model has one.
  const readsTokenizer =
    needsTokenizer(places) || (params.quantiser && existsSync(join(folder, TOKENIZER_FILE)));
  const modelFiles = new Set([
    MODEL_CONFIG_FILE,
    ...(existsSync(folder) ? weightFiles(folder) : []),
    ...(readsTokenizer ? [TOKENIZER_FILE, ...tokenizerFiles] : []),
  ]);
  return [
    ...[...modelFiles].map(inputOf),
    ...entriesAt(params, [...CORPUS_KEYS, 'teacher_cache']).map(([, path]) => path),
  ];
}
