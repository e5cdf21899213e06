/** The report's sections on training and GPUs. Settings that a config does not use are left out. */
import { optionalHex } from '../derived.js';
import {
  committedSegments,
  committedSteps,
  committedValidations,
  stageFacts,
  type Committed,
  type PreparedCampaign,
} from '../facts.js';
import { evidenceIn, gpuIdentity, type GpuIdentity, type MemorySample } from '../ranks.js';
import type { StepValues } from '../records.js';
import { windowOrder, windowsPerStep } from '../schedule.js';
import { float, LongList } from './json-text.js';

/** Restores the report's key order, since the ledger sorts an object's keys. */
export function hardwareEntry(gpu: GpuIdentity): GpuIdentity {
  const keys = gpuIdentity.keyof().options;
  return Object.fromEntries(keys.map((key) => [key, gpu[key]])) as GpuIdentity;
}

/** Each rank's GPU in the latest launch that trained. Earlier launches list theirs under `segments`. */
export function hardware({ facts }: PreparedCampaign): GpuIdentity[] {
  const ranks = stageFacts(facts, 'train').segments.at(-1)?.ranks ?? [];
  return ranks.flatMap(({ gpu }) => (gpu ? [hardwareEntry(gpu)] : []));
}

/** Sums each launch's time multiplied by its number of GPUs. */
export function gpuSeconds({ history }: PreparedCampaign): number {
  const held = new Map<number, number>();
  let milliseconds = 0;
  for (const { type, data } of history.events()) {
    if (type === 'launch.started') held.set(data.launch, data.gpus.length);
    if (type === 'launch.ended') milliseconds += data.duration_ms * (held.get(data.launch) ?? 0);
  }
  return milliseconds / 1000;
}

function snapshot(sample: MemorySample): object {
  return {
    device_free_bytes: sample.free,
    device_total_bytes: sample.total,
    device_used_sample_bytes: sample.total - sample.free,
    pool_used_current_bytes: sample.used,
    pool_used_high_water_bytes: sample.used_peak,
    pool_reserved_current_bytes: sample.reserved,
    pool_reserved_high_water_bytes: sample.reserved_peak,
  };
}

function rankEvidence(values: StepValues): object[] {
  return evidenceIn(values).map(({ window, elapsed_us, memory }, rank) => ({
    rank,
    window_index: window,
    training_elapsed_ms: float(elapsed_us / 1000),
    nvml_used_memory_bytes: memory?.nvml_used ?? null,
    cuda_memory: memory && snapshot(memory),
  }));
}

/** Returns the memory of rank 0's GPU in each launch. */
export function cudaMemorySegments({ facts }: PreparedCampaign): object[] {
  return committedSegments(facts).flatMap(({ gpu_memory: start, seen, ...segment }) => {
    if (!start) return [];
    const latest = seen?.latest ?? start.loaded;
    const atLaunch = start.baseline.nvml_used ?? null;
    return {
      resumed_from_step: segment.resumed_from_step,
      completed_step: segment.completed_step,
      nvml_used_memory_bytes_at_launch: atLaunch,
      nvml_used_memory_latest_sample_bytes: latest.nvml_used ?? null,
      nvml_used_memory_sample_high_water_bytes:
        atLaunch === null ? null : Math.max(atLaunch, start.loaded.nvml_used ?? 0, seen?.nvmlPeak ?? 0),
      baseline: snapshot(start.baseline),
      post_setup: snapshot(start.loaded),
      latest_or_terminal: snapshot(latest),
    };
  });
}

export function teacherSection({ params, prepared }: PreparedCampaign): object | undefined {
  const { teacher_samples: samples } = prepared;
  if (params.teacher_cache === undefined) return { kind: 'live' };
  return samples && { kind: 'sparse', entries: samples.entries, seed: BigInt(samples.seed) };
}

/** The teacher's own text. `digest` and `openings` are null until it is written. */
export function generatedSection({ params, facts, prepared }: PreparedCampaign): object | undefined {
  if (!params.generated) return undefined;
  const { windows, share, seed } = params.generated;
  const { generated } = stageFacts(facts, 'generate-text');
  return {
    window_count: windows,
    first_window_index: prepared.windows,
    share: float(share),
    seed: BigInt(seed),
    digest: optionalHex(generated?.digest) ?? null,
    openings: generated?.openings ?? null,
  };
}

export function scheduleMembers({ params }: PreparedCampaign): Record<string, unknown> {
  const { schedule, clip_norm: clipNorm, shuffle_seed: seed } = params;
  return {
    schedule: schedule && {
      warmup_steps: schedule.warmup_steps,
      decay: schedule.decay,
      final_lr_fraction: float(schedule.final_lr_fraction),
    },
    clip_norm: clipNorm === undefined ? undefined : float(clipNorm),
    windows_per_step: params.windows_per_step,
    shuffle_seed: seed === undefined ? undefined : BigInt(seed),
  };
}

export function stepLists(campaign: PreparedCampaign): Record<string, unknown> {
  const { params, prepared } = campaign;
  const eachStep = (render: (step: Committed<StepValues>) => unknown) =>
    new LongList(committedSteps(campaign), render);
  const floats = (name: keyof StepValues) => eachStep(({ values }) => float(values[name] ?? NaN));
  const windowsOf = windowOrder(params, prepared.windows);
  return {
    step_timings: eachStep(({ step, segment, values }) => ({
      step,
      window_index: values.window,
      warmup: step - segment.resumed_from_step <= params.timing_warmup_steps,
      training_elapsed_ms_excluding_checkpoint: float(values.elapsed_us / 1000),
      rank_evidence: rankEvidence(values),
    })),
    step_losses: floats('loss'),
    step_windows: windowsPerStep(params) > 1 ? eachStep(({ step }) => windowsOf(step)) : undefined,
    step_learning_rates: params.schedule && floats('lr'),
    step_gradient_norms: params.clip_norm === undefined ? undefined : floats('gradient_norm'),
    validation_window_count: prepared.validation_windows,
    validation:
      params.validate_every === undefined
        ? undefined
        : new LongList(committedValidations(campaign), ({ step, values }) => ({
            step,
            negative_log_likelihood: float(values.validation_negative_log_likelihood),
            perplexity: float(values.validation_perplexity),
          })),
  };
}
