/** The `merge[N]` and `audit[N]` stages. */
import { copyFileSync, existsSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { isIndex, weightFiles } from '../../../models/weight-files.js';
import { altered, fileSha256, folderSha256, readJson, writeFile, writeJson } from '../files.js';
import { auditMerge } from '../merge-audit/audit.js';
import type { Pinned } from '../rules/documents.js';
import { stepFiles } from '../rules/layout.js';
import { ADAPTER_FILES, readSeal, sealSha256 } from './checkpoints.js';
import type { ExperimentWorker } from './worker.js';

const MODEL_FILES = ['config.json', 'generation_config.json'];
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

/** Exports a sealed checkpoint's adapter, and merges it into the baseline. */
export async function merge(worker: ExperimentWorker, step: number): Promise<void> {
  const { baseline, tokenizer, chat } = worker.params.protocol;
  const { checkpoint, adapter, merged, mergeManifest } = stepFiles(step);
  mkdirSync(adapter);
  for (const name of ADAPTER_FILES) copyFileSync(join(checkpoint, name), join(adapter, name));

  const weights = weightFiles(baseline.path);
  const job = {
    base: baseline.path,
    adapter,
    output: merged,
    shards: weights.filter((name) => !isIndex(name)),
    companions: [
      ...presentIn(baseline.path, [...MODEL_FILES, ...weights.filter(isIndex)]),
      ...presentIn(tokenizer.path, TOKENIZER_FILES),
    ],
  };
  for await (const { type } of worker.python('merge', job)) throw new RangeError(`a merge sends no ${type}`);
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

/** Audits a merge, and returns the digests that link the merged model to its checkpoint. */
async function checkAncestry(worker: ExperimentWorker, step: number) {
  const base = worker.params.protocol.baseline;
  const files = stepFiles(step);
  const result = await auditMerge({ base: base.path, merged: files.merged, adapter: files.adapter });
  const bf16_audit_sha256 = writeJson(files.audit, result);
  if (result.status === 'failed')
    throw new TritiumError('altered', `the merge of step ${step} failed its audit: ${result.message}`);

  const seal = readSeal(files.checkpoint);
  const seal_sha256 = await sealSha256(files.checkpoint);
  const manifest = readJson(files.mergeManifest) as Record<'adapter' | 'output', Pinned>;
  const matches = new Map([
    [files.checkpoint, seal_sha256 === worker.resultOf(`train[${step}]`, 'trained').seal_sha256],
    [base.path, result.base_sha256 === base.sha256],
    [files.adapter, result.adapter_sha256 === manifest.adapter.sha256],
    [files.merged, result.merged_sha256 === manifest.output.sha256],
  ]);
  for (const name of ADAPTER_FILES) {
    const path = join(files.adapter, name);
    matches.set(path, (await fileSha256(path)) === seal.files_sha256[name]);
  }
  for (const [path, isMatch] of matches)
    if (!isMatch) throw altered(`${path} breaks the ancestry of step ${step}`);

  return {
    optimizer_step: step,
    checkpoint: seal,
    seal_sha256,
    export_sha256: result.adapter_sha256,
    base,
    merge_manifest_sha256: await fileSha256(files.mergeManifest),
    merged_sha256: result.merged_sha256,
    bf16_audit_sha256,
  };
}

export type Ancestry = Awaited<ReturnType<typeof checkAncestry>>;

export async function audit(worker: ExperimentWorker, step: number): Promise<void> {
  const ancestry = await checkAncestry(worker, step);
  writeJson(stepFiles(step).ancestry, ancestry);
  worker.record('ancestry', {
    step,
    seal_sha256: ancestry.seal_sha256,
    merged_sha256: ancestry.merged_sha256,
  });
}
