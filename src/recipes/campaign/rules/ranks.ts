/** What a campaign on the torch engine adds to its plan and records. */
import { z } from 'zod';
import { count, positive, text, type Measurement } from '../../../events/values.js';

const object = z.strictObject;

/** A plan without one runs on the native engine. Which of the machine's GPUs it gets is not part of it. */
export const torchChoice = object({
  name: z.literal('torch'),
  device: z.enum(['cuda', 'cpu']),
  distributed: object({ nodes: positive, ranks_per_node: positive }).optional(),
});
export type TorchChoice = z.infer<typeof torchChoice>;

/** Upstream's identity of a GPU: the first four from CUDA, the rest from NVML. */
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

/** The part of that which a fingerprint covers, so that a campaign can go on on any GPU of its model. */
export const gpuModel = gpuIdentity.pick({ device_name: true, total_memory_bytes: true });
export type GpuModel = z.infer<typeof gpuModel>;

/** In bytes: the whole device by NVML and by CUDA, then PyTorch's pool with its high-water marks. */
export const memorySample = object({
  nvml_used: count,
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

/** The ranks of the torch engine, and the evidence that each gives of a step. */

export function worldSize(choice: TorchChoice | undefined): number {
  return choice?.distributed ? choice.distributed.nodes * choice.distributed.ranks_per_node : 1;
}

export function modelOfGpu({ device_name, total_memory_bytes }: GpuIdentity): GpuModel {
  return { device_name, total_memory_bytes };
}

/** Says which two ranks have one physical GPU between them, if any do. */
export function sharedGpu(ranks: readonly RankIdentity[]): string | undefined {
  const places = ranks.map(({ host, gpu }) => gpu && `${gpu.pci_bus_id} of ${host}`);
  const second = places.findIndex((place, rank) => place !== null && places.indexOf(place) < rank);
  const place = places[second];
  return place ? `ranks ${places.indexOf(place)} and ${second} share the GPU at ${place}` : undefined;
}

export interface RankEvidence {
  /** The first of its windows. */
  readonly window: number;
  readonly elapsed_us: number;
  readonly memory: MemorySample | null;
}

const MEMORY_KEYS = ['nvml_used', 'free', 'total', 'used', 'used_peak', 'reserved', 'reserved_peak'] as const;

/** A metric holds only numbers, so a rank's are named `rank0.window` and so on. */
export function evidenceValues(ranks: readonly RankEvidence[]): Record<string, number> {
  return Object.fromEntries(
    ranks.flatMap(({ memory, ...own }, rank) =>
      Object.entries({ ...own, ...memory }).map(([key, value]) => [`rank${rank}.${key}`, value]),
    ),
  );
}

/** What is missing or no number reads as NaN, which passes no check. */
export function evidenceIn(values: Readonly<Record<string, Measurement | undefined>>): RankEvidence[] {
  const ranks: RankEvidence[] = [];
  for (let rank = 0; `rank${rank}.window` in values; rank++) {
    const read = (key: string) => Number(values[`rank${rank}.${key}`]);
    const memory =
      `rank${rank}.total` in values
        ? (Object.fromEntries(MEMORY_KEYS.map((key) => [key, read(key)])) as MemorySample)
        : null;
    ranks.push({ window: read('window'), elapsed_us: read('elapsed_us'), memory });
  }
  return ranks;
}
