/** The plan sidecar: all that decides an artifact's bytes, and the fingerprint over it. */
import { join } from 'node:path';
import { canonicalJson } from '../../../events/canonical.js';
import { digestFile } from '../../../platform/hashing/digest.js';
import { isFolder } from '../../../platform/run-folder.js';
import { blake3Hex, digestOf } from '../../../proofs/chain.js';
import { receiptJson } from '../artifact/layout.js';
import { SIDECAR_FORMAT } from '../config/run-folder.js';
import { campaignCorpus } from '../corpus.js';
import { cacheHeaderFor } from '../data/teacher-cache.js';
import { checkHeldOut, checkKeptApart, type Windows } from '../data/windows.js';
import { samplesOf, snapshotCache, type CacheSnapshot } from '../formats/teacher-cache.js';
import { MODEL_CONFIG_FILE } from '../model/config.js';
import { modelDigest } from '../model/digest.js';
import type { Source } from '../model/folder.js';
import type { GrowthReceipt } from '../model/growth.js';
import type { Model } from '../model/model.js';
import { TOKENIZER_FILES } from '../model/tokenizer-files.js';
import { readTokenizer } from '../model/tokenizer.js';
import type { CorpusKey } from '../paths.js';
import { bareHex, bareHexes, optionalHex, studentOf } from '../rules/figures.js';
import { withoutUndefined, type CampaignParams } from '../rules/params.js';
import { worldSize } from '../rules/ranks.js';
import type { CampaignRecord } from '../rules/records.js';
import { windowPartition } from '../rules/schedule.js';
import { matricesOf } from '../rules/tensors.js';
import { gpuModelOf } from './hardware.js';
import type { CampaignWorker } from './worker.js';

export type Findings = Omit<CampaignRecord<'prepared'>, 'fingerprint' | 'report_schema' | 'memory'>;

export interface PlanSidecar extends Record<string, unknown> {
  readonly fingerprint: string;
}

/** Nothing about time, place, budget or machine enters it, so a campaign can move and be given longer. */
export function planSidecar(params: CampaignParams, findings: Findings, growth: GrowthReceipt): PlanSidecar {
  const { digests } = findings;
  const { lr, beta1, beta2, eps, weight_decay } = params.adam;
  const ranks = worldSize(params.engine);
  const plan = {
    format: SIDECAR_FORMAT,
    engine: findings.engine,
    gpu_models: findings.gpu_model ? Array.from({ length: ranks }, () => findings.gpu_model) : [],
    model_config_file_digest: bareHex(digests.model_config_file),
    source_model_digest: bareHex(digests.source_model),
    initial_student_digest: bareHex(digests.initial_student_model),
    corpus_digest: bareHex(digests.corpus),
    corpus_file_digest: bareHex(digests.corpus_file),
    teacher_cache_digest: optionalHex(digests.teacher_cache) ?? null,
    evaluation_corpus_path: params.from_config.evaluation_corpus,
    evaluation_corpus_digest: bareHex(digests.evaluation_corpus),
    evaluation_corpus_file_digest: bareHex(digests.evaluation_corpus_file),
    evaluation_windows: findings.evaluation_windows,
    artifact_path: params.from_config.artifact,
    growth,
    seq_len: params.seq_len,
    windows: findings.windows,
    total_steps: params.steps,
    salt_planes: params.salt_planes,
    state_policy: params.state_policy,
    packed_compute: params.packed_compute,
    world_size: ranks,
    window_partition: windowPartition(params),
    adam_f32_bits: [...new Uint32Array(Float32Array.of(lr, beta1, beta2, eps, weight_decay).buffer)],
    activation_checkpoint_policy: `sqrt_depth:${findings.source.layers}`,
    checkpoint_every: params.checkpoint_every,
    timing_warmup_steps: params.timing_warmup_steps,
    checkpoint_shards: params.checkpoint_shards,
    parameters: matricesOf(studentOf(findings)),
    ...withoutUndefined({
      teacher_samples: findings.teacher_samples,
      quantiser: params.quantiser,
      schedule: params.schedule,
      clip_norm: params.clip_norm,
      windows_per_step: params.windows_per_step,
      shuffle_seed: params.shuffle_seed,
      validation_corpus_digest: optionalHex(digests.validation_corpus),
      validation_corpus_file_digest: optionalHex(digests.validation_corpus_file),
      validate_every: params.validate_every,
      tokenizer_file_digests: findings.tokenizer_files && bareHexes(findings.tokenizer_files),
    }),
  };
  // RFC 8785 cannot hold a u64.
  const hashed = canonicalJson({ ...plan, growth: { ...growth, seed: String(growth.seed) } });
  return { fingerprint: blake3Hex(hashed), ...plan };
}

/** What `prepare` learns of a campaign's inputs. */

/** A launch of `prepare`, or a stand-in for one that has not been submitted. */
export interface Examiner extends Pick<CampaignWorker, 'engine' | 'params'> {
  frozenDigest(
    ...input: Parameters<CampaignWorker['frozenDigest']>
  ): Promise<string | undefined> | string | undefined;
}

export interface Corpora {
  readonly training: Windows;
  readonly evaluation: Windows;
  readonly validation?: Windows;
}

export async function readCorpora({ params }: Examiner, model: Model): Promise<Corpora> {
  const training = await campaignCorpus(model, params, 'corpus');
  const evaluation = await campaignCorpus(model, params, 'evaluation_corpus');
  checkHeldOut(training, evaluation, params.evaluation_corpus);
  if (params.validation_corpus === undefined) return { training, evaluation };
  const validation = await campaignCorpus(model, params, 'validation_corpus');
  checkKeptApart(validation, { corpus: training, evaluation_corpus: evaluation }, params.validation_corpus);
  return { training, evaluation, validation };
}

async function corpusDigest(examiner: Examiner, key: CorpusKey): Promise<string> {
  const path = examiner.params[key] ?? '';
  return isFolder(path) ? ((await examiner.frozenDigest(key)) ?? '') : digestFile(path);
}

/** Those that the plan froze, if it froze any. */
async function tokenizerDigests(examiner: Examiner): Promise<Record<string, string> | undefined> {
  const digests: Record<string, string> = {};
  for (const name of TOKENIZER_FILES) {
    if ((await examiner.frozenDigest('model_dir', name)) === undefined) continue;
    digests[name] = await digestFile(join(examiner.params.model_dir, name));
  }
  if (Object.keys(digests).length === 0) return undefined;
  // One that cannot be used must not wait for the export to be found out.
  readTokenizer(examiner.params.model_dir);
  return digests;
}

/** Reads the model and the teacher cache from end to end. */
export async function examine(
  examiner: Examiner,
  { model, growth, student }: Source,
  { training, evaluation, validation }: Corpora,
): Promise<{ findings: Findings; cache?: CacheSnapshot }> {
  const { engine, params } = examiner;
  const { teacher_cache: cachePath } = params;
  const header = cacheHeaderFor(model, training, cachePath === undefined ? undefined : samplesOf(cachePath));
  const cache = cachePath === undefined ? undefined : snapshotCache(cachePath, header);
  const identity = await engine.identify(params.packed_compute);
  const findings: Findings = withoutUndefined({
    engine: { name: identity.name, numerics: identity.numerics },
    gpu_model: gpuModelOf(identity),
    digests: withoutUndefined({
      model_config_file: await digestFile(join(params.model_dir, MODEL_CONFIG_FILE)),
      source_model: `blake3:${header.modelDigest}`,
      initial_student_model: `blake3:${student.widening ? modelDigest(model, student.widening) : header.modelDigest}`,
      corpus_file: await corpusDigest(examiner, 'corpus'),
      corpus: `blake3:${header.corpusDigest}`,
      teacher_cache: cache && `blake3:${cache.digest}`,
      evaluation_corpus_file: await corpusDigest(examiner, 'evaluation_corpus'),
      evaluation_corpus: `blake3:${evaluation.digest()}`,
      growth_receipt: digestOf(receiptJson(growth)),
      validation_corpus_file: validation && (await corpusDigest(examiner, 'validation_corpus')),
      validation_corpus: validation && `blake3:${validation.digest()}`,
    }),
    tokenizer_files: await tokenizerDigests(examiner),
    teacher_samples: header.samples,
    source: model.dimensions,
    student_intermediate: growth.new_width,
    windows: training.count,
    evaluation_windows: evaluation.count,
    validation_windows: validation?.count,
  });
  return { findings, cache };
}
