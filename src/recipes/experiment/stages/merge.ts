/** Exports a sealed checkpoint's adapter, and merges it into the baseline. */
import { copyFileSync, existsSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { INDEX_FILE, weightFiles } from '../../../formats/safetensors.js';
import { ADAPTER_FILES } from '../checkpoint-seal.js';
import { writeFile, writeJson } from '../files.js';
import { folderSha256 } from '../merge-audit/folder-digest.js';
import { filesOfStep } from '../rules/layout.js';
import type { Launch } from './launch.js';

const MODEL_FILES = ['config.json', 'generation_config.json', INDEX_FILE];
const TOKENIZER_FILES = [
  'tokenizer.json',
  'tokenizer_config.json',
  'tokenizer.model',
  'special_tokens_map.json',
  'added_tokens.json',
  'vocab.json',
  'merges.txt',
];

function presentIn(folder: string, names: readonly string[]): string[] {
  return names.map((name) => join(folder, name)).filter((path) => existsSync(path));
}

export async function merge(launch: Launch, step: number): Promise<void> {
  const { baseline, tokenizer, chat } = launch.params.protocol;
  const { checkpoint, adapter, merged, mergeManifest } = filesOfStep(step);
  mkdirSync(adapter);
  for (const name of ADAPTER_FILES) copyFileSync(join(checkpoint, name), join(adapter, name));

  const job = {
    base: baseline.path,
    adapter,
    output: merged,
    shards: weightFiles(baseline.path).filter((name) => name !== INDEX_FILE),
    companions: [...presentIn(baseline.path, MODEL_FILES), ...presentIn(tokenizer.path, TOKENIZER_FILES)],
  };
  for await (const { type } of launch.python('merge', job)) throw new RangeError(`a merge sends no ${type}`);
  // Whoever serves the model must prompt it as it was trained.
  writeFile(join(merged, 'chat_template.jinja'), chat.chat_template);

  writeJson(mergeManifest, {
    status: 'completed',
    method: 'peft_lora_merge',
    dtype: 'bfloat16',
    base_model: baseline,
    adapter: { path: adapter, sha256: await folderSha256(adapter), base_pointer_used: false },
    output: { path: merged, sha256: await folderSha256(merged) },
  });
}
