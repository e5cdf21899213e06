/** The ranks of the torch engine, and the evidence that each gives of a step. */
import type { Measurement } from '../../../events/values.js';
import type { GpuIdentity, GpuModel, MemorySample, RankIdentity, TorchChoice } from './gpu.js';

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
