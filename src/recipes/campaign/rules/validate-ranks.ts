/** Whether the engine, the GPUs and each rank's evidence in the ledger are those of the plan, and are possible. */
import type { Campaign } from './campaign.js';
import { committedSegments, type Segment } from './facts.js';
import type { GpuIdentity, MemorySample } from './gpu.js';
import { differences, type Problems } from './problems.js';
import { evidenceIn, modelOfGpu, sharedGpu, worldSize } from './ranks.js';
import type { StepValues } from './records.js';
import { windowOrder } from './schedule.js';
import { committedSteps } from './steps.js';

/** The first pair that is out of order. NaN is out of order with everything. */
function memoryProblem(sample: MemorySample | null, gpu: GpuIdentity | null): string | undefined {
  if (!sample || !gpu)
    return sample === gpu ? undefined : `has ${sample ? 'memory but no GPU' : 'no memory sample'}`;
  const figures = { ...sample, zero: 0, one: 1, total_memory_bytes: gpu.total_memory_bytes };
  const ascending: (keyof typeof figures)[][] = [
    ['zero', 'nvml_used', 'total_memory_bytes'],
    ['one', 'total', 'total_memory_bytes'],
    ['zero', 'free', 'total'],
    ['zero', 'used', 'used_peak', 'reserved_peak', 'total'],
    ['used', 'reserved', 'reserved_peak'],
  ];
  for (const chain of ascending) {
    for (const [index, upper] of chain.entries()) {
      const lower = chain[index - 1];
      if (lower && !(figures[lower] <= figures[upper]))
        return `has impossible memory: ${lower} (${figures[lower]}) exceeds ${upper} (${figures[upper]})`;
    }
  }
  return undefined;
}

function* checkSegment({ params, prepared }: Campaign, segment: Segment, name: string): Problems {
  const { ranks = [], gpu_memory: memory } = segment;
  const expected = params.engine ? worldSize(params.engine) : 0;
  if (ranks.length !== expected) yield `${name} ran on ${ranks.length} ranks of torch, not ${expected}`;
  const { device_name, total_memory_bytes } = prepared.gpu_model ?? {};
  for (const [rank, { gpu }] of ranks.entries())
    yield* differences(`${name}.ranks[${rank}]`, gpu ? modelOfGpu(gpu) : {}, {
      device_name,
      total_memory_bytes,
    });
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

export function* checkRanks(campaign: Campaign): Problems {
  const { history, params, facts, prepared } = campaign;
  const deviceOf = (isGpu: boolean) => (isGpu ? 'cuda' : 'cpu');
  yield* differences(
    'engine',
    { name: prepared.engine.name, device: deviceOf(prepared.gpu_model !== undefined) },
    { name: params.engine?.name ?? 'native', device: params.engine?.device ?? 'cpu' },
  );
  for (const [index, segment] of committedSegments(facts).entries())
    yield* checkSegment(campaign, segment, `segments[${index}]`);
  if (!params.engine) return;
  const windowsOf = windowOrder(params, prepared.windows);
  for (const { step, segment, values } of committedSteps(facts, history.events())) {
    const problem = stepProblem(segment, values, windowsOf(step));
    if (problem === undefined) continue;
    // All after it would be reported too.
    yield `step_timings[${step - 1}] ${problem}`;
    return;
  }
}
