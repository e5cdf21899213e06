/** Checks that the steps, validations and ranks in the ledger are those that the plan calls for. */
import { computeScore } from '../derived.js';
import {
  committedSegments,
  committedSteps,
  committedValidations,
  completedStep,
  stageFacts,
  type PreparedCampaign,
  type Segment,
} from '../facts.js';
import { evidenceIn, sharedGpu, worldSize, type GpuIdentity, type MemorySample } from '../ranks.js';
import type { StepValues } from '../records.js';
import { learningRate, nextDue, windowOrder } from '../schedule.js';

export type Problems = Generator<string, void>;
type Values = Readonly<Record<string, number | string | undefined>>;

/** Yields a line for each value that is not as expected. Floats must agree to the bit. */
export function* differences(section: string, found: Values, expected: Values): Problems {
  for (const [key, value] of Object.entries(expected)) {
    if (Object.is(found[key], value)) continue;
    yield `${section}.${key} is ${found[key] ?? 'missing'}, but should be ${value ?? 'absent'}`;
  }
}

export function* checkSegments({ params, facts }: PreparedCampaign): Problems {
  let reached = 0;
  for (const [index, segment] of committedSegments(facts).entries()) {
    if (segment.resumed_from_step !== reached) {
      yield `segments[${index}] resumes from step ${segment.resumed_from_step}, but the one before ends at ${reached}`;
    }
    reached = segment.completed_step;
  }
  const completed = completedStep(facts);
  if (reached !== completed)
    yield `segments end at step ${reached}, but the checkpoint is of step ${completed}`;
  if (completed > params.steps || (stageFacts(facts, 'train').sealed && completed < params.steps)) {
    yield `training ended at completed_step ${completed}, but configured_steps is ${params.steps}`;
  }
}

const isMagnitude = (value = NaN) => Number.isFinite(value) && value >= 0;

/** Stops at the first bad step, since every later one would be reported too. */
export function* checkTimings(campaign: PreparedCampaign): Problems {
  const { params, facts, prepared } = campaign;
  const windowsOf = windowOrder(params, prepared.windows);
  function problemOf(step: number, values: StepValues): string | undefined {
    const [window = 0] = windowsOf(step);
    const lr = params.schedule && learningRate(params, step);
    if (values.window !== window) return `has window_index ${values.window}, not ${window}`;
    if (!isMagnitude(values.elapsed_us)) return 'has no valid elapsed time';
    if (!Number.isFinite(values.loss)) return 'has no finite loss';
    if (values.lr !== lr) return `has the learning rate ${values.lr ?? 'of adam.lr'}, not ${lr ?? 'adam.lr'}`;
    if (params.clip_norm !== undefined && !isMagnitude(values.gradient_norm))
      return 'has no valid gradient norm';
    return undefined;
  }

  let covered = 0;
  for (const { step, values } of committedSteps(campaign)) {
    const problem = step === covered + 1 ? problemOf(step, values) : `is of step ${step}, not ${covered + 1}`;
    if (problem !== undefined) {
      yield `step_timings[${covered}] ${problem}`;
      return;
    }
    covered = step;
  }
  const completed = completedStep(facts);
  if (covered !== completed) yield `step_timings cover ${covered} steps, but completed_step is ${completed}`;
}

export function* checkValidations(campaign: PreparedCampaign): Problems {
  const { params, facts, prepared } = campaign;
  const { validate_every: every, steps, seq_len: seqLen } = params;
  if (every === undefined) return;
  let due = 0;
  for (const { step, values } of committedValidations(campaign)) {
    if (step !== due) {
      yield `validation has step ${step} where ${due > steps ? 'it should end' : `step ${due} was next`}`;
      return;
    }
    const total = values.validation_negative_log_likelihood;
    const { perplexity } = computeScore(total, prepared.validation_windows ?? 0, seqLen);
    const found = { perplexity: values.validation_perplexity };
    yield* differences(`validation[step ${step}]`, found, { perplexity });
    due = step === steps ? Infinity : nextDue(step, every, steps);
  }
  // A step is saved before it is validated, so the newest validation may still be missing.
  const owedBefore = completedStep(facts) + (stageFacts(facts, 'train').sealed ? 1 : 0);
  if (due < owedBefore) yield `validation lacks step ${due}`;
}

/** Describes the first pair of values that is out of order. NaN is out of order with everything. */
function memoryProblem(sample: MemorySample | null, gpu: GpuIdentity | null): string | undefined {
  if (!sample || !gpu)
    return sample === gpu ? undefined : `has ${sample ? 'memory but no GPU' : 'no memory sample'}`;
  const values = {
    ...sample,
    nvml_used: sample.nvml_used ?? 0,
    zero: 0,
    one: 1,
    total_memory_bytes: gpu.total_memory_bytes,
  };
  const ascending: (keyof typeof values)[][] = [
    ['zero', 'nvml_used', 'total_memory_bytes'],
    ['one', 'total', 'total_memory_bytes'],
    ['zero', 'free', 'total'],
    ['zero', 'used', 'used_peak', 'reserved_peak', 'total'],
    ['used', 'reserved', 'reserved_peak'],
  ];
  for (const chain of ascending) {
    for (const [index, upper] of chain.entries()) {
      const lower = chain[index - 1];
      if (lower && !(values[lower] <= values[upper]))
        return `has impossible memory: ${lower} (${values[lower]}) exceeds ${upper} (${values[upper]})`;
    }
  }
  return undefined;
}

function* checkSegmentRanks({ params, prepared }: PreparedCampaign, segment: Segment, name: string) {
  const { ranks = [], gpu_memory: memory } = segment;
  const expected = params.engine ? worldSize(params.engine) : 0;
  if (ranks.length !== expected) yield `${name} ran on ${ranks.length} ranks of torch, not ${expected}`;
  const { device_name, total_memory_bytes } = prepared.gpu_model ?? {};
  for (const [rank, { gpu }] of ranks.entries())
    yield* differences(`${name}.ranks[${rank}]`, gpu ?? {}, { device_name, total_memory_bytes });
  const shared = sharedGpu(ranks);
  if (shared !== undefined) yield `${name}: ${shared}`;
  for (const moment of ['baseline', 'loaded'] as const) {
    const problem = memoryProblem(memory?.[moment] ?? null, ranks[0]?.gpu ?? null);
    if (problem !== undefined) yield `${name} (${moment}) ${problem}`;
  }
}

function stepProblem({ ranks = [] }: Segment, values: StepValues, windows: number[]): string | undefined {
  const evidence = evidenceIn(values);
  if (evidence.length !== ranks.length)
    return `has evidence of ${evidence.length} ranks, not ${ranks.length}`;
  for (const [rank, { window, elapsed_us, memory }] of evidence.entries()) {
    const due = windows[(rank * windows.length) / ranks.length];
    let problem = memoryProblem(memory, ranks[rank]?.gpu ?? null);
    if (!(elapsed_us >= 0)) problem = 'has no valid elapsed time';
    if (window !== due) problem = `has window_index ${window}, not ${String(due)}`;
    if (problem !== undefined) return `rank ${rank} ${problem}`;
  }
  const slowest = Math.max(...evidence.map(({ elapsed_us }) => elapsed_us));
  return evidence.length === 0 || slowest === values.elapsed_us
    ? undefined
    : 'is not timed by its slowest rank';
}

export function* checkRanks(campaign: PreparedCampaign): Problems {
  const { params, facts, prepared } = campaign;
  yield* differences(
    'engine',
    { name: prepared.engine.name, device: prepared.gpu_model === undefined ? 'cpu' : 'cuda' },
    { name: params.engine?.name ?? 'native', device: params.engine?.device ?? 'cpu' },
  );
  for (const [index, segment] of committedSegments(facts).entries())
    yield* checkSegmentRanks(campaign, segment, `segments[${index}]`);
  if (!params.engine) return;
  const windowsOf = windowOrder(params, prepared.windows);
  for (const { step, segment, values } of committedSteps(campaign)) {
    const problem = stepProblem(segment, values, windowsOf(step));
    if (problem === undefined) continue;
    // Every later step would be reported too.
    yield `step_timings[${step - 1}] ${problem}`;
    return;
  }
}
