/** The report's hardware, rank evidence and memory segments, in upstream's shapes. */
import type { Campaign } from './campaign.js';
import { committedSegments, stageFacts } from './facts.js';
import type { GpuIdentity, MemorySample } from './gpu.js';
import { float } from './json-text.js';
import { evidenceIn } from './ranks.js';
import type { StepValues } from './records.js';

/** The ledger sorts an object's keys, and the report keeps upstream's order. */
export function hardwareEntry(gpu: GpuIdentity): GpuIdentity {
  return {
    cuda_ordinal: gpu.cuda_ordinal,
    device_name: gpu.device_name,
    pci_bus_id: gpu.pci_bus_id,
    cuda_driver_version: gpu.cuda_driver_version,
    nvidia_driver_version: gpu.nvidia_driver_version,
    nvml_cuda_driver_version: gpu.nvml_cuda_driver_version,
    total_memory_bytes: gpu.total_memory_bytes,
  };
}

/** Each rank's GPU in the latest launch that trained. Earlier launches list theirs under `segments`. */
export function hardware({ facts }: Campaign): GpuIdentity[] {
  const ranks = stageFacts(facts, 'train').segments.at(-1)?.ranks ?? [];
  return ranks.flatMap(({ gpu }) => (gpu ? [hardwareEntry(gpu)] : []));
}

/** The time of each launch, times the GPUs that it held. */
export function gpuSeconds({ history }: Campaign): number {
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

export function rankEvidence(values: StepValues): object[] {
  return evidenceIn(values).map(({ window, elapsed_us, memory }, rank) => ({
    rank,
    window_index: window,
    training_elapsed_ms: float(elapsed_us / 1000),
    nvml_used_memory_bytes: memory && memory.nvml_used,
    cuda_memory: memory && snapshot(memory),
  }));
}

/** Rank 0's GPU, through each launch. */
export function cudaMemorySegments({ facts }: Campaign): object[] {
  return committedSegments(facts).flatMap(({ gpu_memory: start, seen, ...segment }) => {
    if (!start) return [];
    const latest = seen?.latest ?? start.loaded;
    const nvmlSamples = [start.baseline.nvml_used, start.loaded.nvml_used, seen?.nvmlPeak ?? 0];
    return {
      resumed_from_step: segment.resumed_from_step,
      completed_step: segment.completed_step,
      nvml_used_memory_bytes_at_launch: start.baseline.nvml_used,
      nvml_used_memory_latest_sample_bytes: latest.nvml_used,
      nvml_used_memory_sample_high_water_bytes: Math.max(...nvmlSamples),
      baseline: snapshot(start.baseline),
      post_setup: snapshot(start.loaded),
      latest_or_terminal: snapshot(latest),
    };
  });
}
