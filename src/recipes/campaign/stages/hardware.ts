/** Holds a launch's engine and GPUs to those that the campaign began with, and records what its ranks did. */
import { isDeepStrictEqual } from 'node:util';
import { TritiumError } from '../../../errors.js';
import { formatBytes } from '../../../views/format.js';
import { SIDECAR_FILE } from '../config/run-folder.js';
import type { EngineIdentity, StepResult } from '../engine/engine.js';
import { bareHex } from '../rules/figures.js';
import type { CampaignParams } from '../rules/params.js';
import { evidenceValues, modelOfGpu, worldSize, type GpuModel } from '../rules/ranks.js';
import type { CampaignWorker } from './worker.js';

/** Ranks have been seen to be alike, so rank 0 speaks for all. */
export function gpuModelOf({ ranks }: EngineIdentity): GpuModel | undefined {
  const gpu = ranks?.[0]?.gpu;
  return gpu ? modelOfGpu(gpu) : undefined;
}

function describe(gpu: GpuModel | undefined): string {
  return gpu ? `${gpu.device_name} with ${formatBytes(gpu.total_memory_bytes)}` : 'no GPU';
}

export function checkEnoughWindows({ engine }: CampaignParams, windows: number): void {
  if (windows >= worldSize(engine)) return;
  throw new TritiumError(
    'input',
    `the corpus has ${windows} windows, fewer than the ${worldSize(engine)} ranks; use more text or fewer ranks`,
  );
}

/** Another engine, other numerics or another model of GPU would go on to other bits than the fingerprint stands for. */
export async function checkEngine(worker: CampaignWorker): Promise<void> {
  const { engine: planned, gpu_model: gpu } = worker.resultOf('prepare', 'prepared');
  const identity = await worker.engine.identify(worker.params.packed_compute);
  const { name, numerics } = identity;
  if (name !== planned.name || numerics !== planned.numerics) {
    throw new TritiumError(
      'input',
      `this campaign began on the ${planned.name} engine with numerics ${planned.numerics}, and this is ${name} with numerics ${numerics}; finish it with that release, or start again with --fresh`,
    );
  }
  if (!isDeepStrictEqual(gpuModelOf(identity), gpu)) {
    throw new TritiumError(
      'input',
      `this campaign began on ${describe(gpu)}, and was given ${describe(gpuModelOf(identity))}; name such a GPU with cuda_device, or start again with --fresh`,
    );
  }
  const sealed = worker.need('prepare').outputs.find(({ path }) => path === SIDECAR_FILE);
  if ((identity.ranks?.length ?? 1) > 1)
    await worker.engine.confirmPlan?.(SIDECAR_FILE, bareHex(sealed?.digest ?? ''));
}

/** The values that a step's metric gains from an engine with ranks. `windows` are all of the step's. */
export function rankValues({ ranks = [] }: StepResult, windows: readonly number[]): Record<string, number> {
  return evidenceValues(
    ranks.map(({ elapsedMs, memory }, rank) => ({
      window: windows[(rank * windows.length) / ranks.length] ?? 0,
      elapsed_us: Math.round(elapsedMs * 1000),
      memory,
    })),
  );
}
