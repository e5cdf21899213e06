/** What a campaign on the torch engine adds to its plan and records. */
import { z } from 'zod';
import { count, positive, text } from '../../../events/values.js';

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
