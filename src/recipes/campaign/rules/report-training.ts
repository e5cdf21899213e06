/** The report's account of training. What a config does not use is left out. */
import type { Campaign } from './campaign.js';
import { float, LongList } from './json-text.js';
import type { StepValues } from './records.js';
import { rankEvidence } from './report-gpus.js';
import { windowOrder, windowsPerStep } from './schedule.js';
import { committedSteps, committedValidations, type Committed } from './steps.js';

function listOf<Item>(items: Iterable<Item>, render: (item: Item) => unknown): LongList {
  function* rendered(): Generator {
    for (const item of items) yield render(item);
  }
  return new LongList(rendered());
}

export function teacherSection({
  params,
  prepared: { teacher_samples: samples },
}: Campaign): object | undefined {
  if (params.teacher_cache === undefined) return { kind: 'live' };
  return samples && { kind: 'sparse', entries: samples.entries, seed: BigInt(samples.seed) };
}

export function scheduleMembers({ params }: Campaign): Record<string, unknown> {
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

export function stepLists({ history, params, facts, prepared }: Campaign): Record<string, unknown> {
  const eachStep = (render: (step: Committed<StepValues>) => unknown) =>
    listOf({ [Symbol.iterator]: () => committedSteps(facts, history.events()) }, render);
  const floats = (name: keyof StepValues) => eachStep(({ values }) => float(values[name] ?? NaN));
  const windowsOf = windowOrder(params, prepared.windows);
  const validations = { [Symbol.iterator]: () => committedValidations(facts, history.events()) };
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
        : listOf(validations, ({ step, values }) => ({
            step,
            negative_log_likelihood: float(values.validation_negative_log_likelihood),
            perplexity: float(values.validation_perplexity),
          })),
  };
}
