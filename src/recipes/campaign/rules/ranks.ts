/** What the torch engine adds to a campaign's plan and records: its ranks, their GPUs, and each step's evidence. */
import { z } from 'zod';
import { count, positive, text, type Measurement } from '../../../events/values.js';

const object = z.strictObject;

/** A plan without this runs on the native engine. It does not say which of the machine's GPUs is used. */
export const torchChoice = object({
  name: z.literal('torch'),
  device: z.enum(['cuda', 'cpu']),
  distributed: object({ nodes: positive, ranks_per_node: positive }).optional(),
});
export type TorchChoice = z.infer<typeof torchChoice>;

/** How a step is divided, where that differs from one average of batches of up to 2048 tokens. */
export const stepLayout = object({
  batch_tokens: positive.optional(),
  overlaps_averaging: z.literal(true).optional(),
});
export type StepLayout = z.infer<typeof stepLayout>;

/** A GPU's identity, in the report's key order. The first four come from CUDA, and the rest from NVML if it has them. */
export const gpuIdentity = object({
  cuda_ordinal: count,
  device_name: text,
  pci_bus_id: text,
  cuda_driver_version: count,
  nvidia_driver_version: text,
  nvml_cuda_driver_version: count,
  total_memory_bytes: positive,
});
export type GpuIdentity = z.infer<typeof gpuIdentity>;

/** The part of the identity that the fingerprint covers, so that a campaign can resume on any GPU of that model. */
export const gpuModel = gpuIdentity.pick({ device_name: true, total_memory_bytes: true });
export type GpuModel = z.infer<typeof gpuModel>;

/** In bytes: the whole device by NVML and by CUDA, then PyTorch's pool with its high-water marks. */
export const memorySample = object({
  /** Absent where NVML reports no memory, as for a MIG slice or a DGX Spark. */
  nvml_used: count.optional(),
  free: count,
  total: count,
  used: count,
  used_peak: count,
  reserved: count,
  reserved_peak: count,
});
export type MemorySample = z.infer<typeof memorySample>;

export const rankIdentity = object({ host: text, gpu: gpuIdentity.nullable() });
export type RankIdentity = z.infer<typeof rankIdentity>;

/** Rank 0's GPU before and after the student is loaded. */
export const startingMemory = object({ baseline: memorySample, loaded: memorySample });
export type StartingMemory = z.infer<typeof startingMemory>;

export function worldSize(choice: TorchChoice | undefined): number {
  return choice?.distributed ? choice.distributed.nodes * choice.distributed.ranks_per_node : 1;
}

export function modelOfGpu({ device_name, total_memory_bytes }: GpuIdentity): GpuModel {
  return { device_name, total_memory_bytes };
}

/** Names two ranks that share a physical GPU, if any do. */
export function sharedGpu(ranks: readonly RankIdentity[]): string | undefined {
  const locations = ranks.map(({ host, gpu }) => gpu && `${gpu.pci_bus_id} of ${host}`);
  const second = locations.findIndex((each, rank) => each !== null && locations.indexOf(each) < rank);
  const shared = locations[second];
  return shared ? `ranks ${locations.indexOf(shared)} and ${second} share the GPU at ${shared}` : undefined;
}

interface RankEvidence {
  /** The rank's first window in the step. */
  readonly window: number;
  readonly elapsed_us: number;
  readonly memory: MemorySample | null;
}

const MEMORY_KEYS = memorySample.keyof().options;

/** Flattens the evidence into metric values, which are named `rank0.window` and so on. */
export function evidenceValues(ranks: readonly RankEvidence[]): Record<string, number> {
  return Object.fromEntries(
    ranks.flatMap(({ memory, ...own }, rank) =>
      Object.entries({ ...own, ...memory }).map(([key, value]) => [`rank${rank}.${key}`, value]),
    ),
  );
}

/** Reads the evidence back. A required value that is missing or no number becomes NaN, which fails every check. */
export function evidenceIn(values: Readonly<Record<string, Measurement | undefined>>): RankEvidence[] {
  const ranks: RankEvidence[] = [];
  for (let rank = 0; `rank${rank}.window` in values; rank++) {
    const read = (key: string) => Number(values[`rank${rank}.${key}`]);
    const keys = MEMORY_KEYS.filter((key) => key !== 'nvml_used' || `rank${rank}.${key}` in values);
    const memory =
      `rank${rank}.total` in values
        ? (Object.fromEntries(keys.map((key) => [key, read(key)])) as MemorySample)
        : null;
    ranks.push({ window: read('window'), elapsed_us: read('elapsed_us'), memory });
  }
  return ranks;
}
