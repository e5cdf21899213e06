/** The plan sidecar: all that decides an artifact's bytes, and the fingerprint over it. */
import { canonicalJson } from '../../events/canonical.js';
import { blake3Hex } from '../../proofs/chain.js';
import type { GrowthReceipt } from './model/growth.js';
import { withoutUndefined } from './optional-keys.js';
import { bareHex, bareHexes, optionalHex, studentOf } from './rules/figures.js';
import type { CampaignParams } from './rules/params.js';
import { worldSize } from './rules/ranks.js';
import type { CampaignRecord } from './rules/records.js';
import { windowPartition } from './rules/schedule.js';
import { matricesOf } from './rules/tensors.js';
import { SIDECAR_FORMAT } from './run-folder.js';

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
