/** Audits a merge, and binds the merged model to the checkpoint that it came from. */
import { join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { ADAPTER_FILES, readSeal, sealSha256, type Seal } from '../checkpoint-seal.js';
import { altered, fileSha256, readJson, writeJson } from '../files.js';
import { auditMerge } from '../merge-audit/audit.js';
import type { Pinned } from '../rules/documents.js';
import { filesOfStep } from '../rules/layout.js';
import type { Launch } from './launch.js';

export interface Ancestry {
  readonly optimizer_step: number;
  readonly checkpoint: Seal;
  readonly seal_sha256: string;
  readonly export_sha256: string;
  readonly base: Pinned;
  readonly merge_manifest_sha256: string;
  readonly merged_sha256: string;
  readonly bf16_audit_sha256: string;
}

export async function audit(launch: Launch, step: number): Promise<void> {
  const base = launch.params.protocol.baseline;
  const files = filesOfStep(step);
  const result = await auditMerge({ base: base.path, merged: files.merged, adapter: files.adapter });
  const bf16_audit_sha256 = writeJson(files.audit, result);
  if (result.status === 'failed')
    throw new TritiumError('altered', `the merge of step ${step} failed its audit: ${result.message}`);

  const seal = readSeal(files.checkpoint);
  const seal_sha256 = await sealSha256(files.checkpoint);
  const manifest = readJson(files.mergeManifest) as Record<'adapter' | 'output', Pinned>;
  const bindings = new Map([
    [files.checkpoint, seal_sha256 === launch.resultOf(`train[${step}]`, 'trained').seal_sha256],
    [base.path, result.base_sha256 === base.sha256],
    [files.adapter, result.adapter_sha256 === manifest.adapter.sha256],
    [files.merged, result.merged_sha256 === manifest.output.sha256],
  ]);
  for (const name of ADAPTER_FILES) {
    const path = join(files.adapter, name);
    bindings.set(path, (await fileSha256(path)) === seal.files_sha256[name]);
  }
  for (const [path, holds] of bindings)
    if (!holds) throw altered(`${path} breaks the ancestry of step ${step}`);

  writeJson(files.ancestry, {
    optimizer_step: step,
    checkpoint: seal,
    seal_sha256,
    export_sha256: result.adapter_sha256,
    base,
    merge_manifest_sha256: await fileSha256(files.mergeManifest),
    merged_sha256: result.merged_sha256,
    bf16_audit_sha256,
  } satisfies Ancestry);
  launch.record('ancestry', { step, seal_sha256, merged_sha256: result.merged_sha256 });
}
