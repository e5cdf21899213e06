/** A campaign's settings in the engine's terms. */
import type { Teacher, TrainingSettings } from './engine/engine.js';
import type { Samples } from './formats/teacher-cache.js';
import { modelSource, type Model } from './model/model.js';
import type { CampaignParams } from './rules/params.js';

/** A config has these too. */
export type Settings = Omit<CampaignParams, 'version' | 'from_config' | 'engine'>;

export function teacherOf(params: Settings, model: Model, samples: Samples | undefined): Teacher {
  if (params.teacher_cache === undefined) return { kind: 'live', model: modelSource(model) };
  return samples ? { kind: 'sparse', entries: samples.entries } : { kind: 'dense' };
}

export function trainingSettings(
  params: Settings,
  choices: Pick<TrainingSettings, 'teacher' | 'recomputeActivations'>,
  ranks = 1,
): TrainingSettings {
  const { beta1, beta2, eps, weight_decay: weightDecay } = params.adam;
  return {
    quantiser: params.quantiser
      ? { kind: 'ladder', gainRate: params.quantiser.gain_rate }
      : { kind: 'absmean', planes: params.salt_planes },
    seqLen: params.seq_len,
    windowsPerStep: ranks * (params.windows_per_step ?? 1),
    adam: { beta1, beta2, eps, weightDecay },
    clipNorm: params.clip_norm ?? null,
    compute: params.packed_compute,
    statePolicy: params.state_policy,
    ...choices,
  };
}
