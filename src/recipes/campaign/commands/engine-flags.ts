/** `--engine` and `--cuda-device`, which stand for a config's keys of those names. */
import { TritiumError } from '../../../errors.js';
import { place, withEngine, type Placement } from '../engine/choice.js';
import type { Engine } from '../engine/engine.js';
import { contradictionIn, type EngineRequest } from '../engine/request.js';

export interface EngineFlags {
  readonly engine?: EngineRequest['engine'];
  readonly cudaDevice?: number;
}

export function requestOf({ engine, cudaDevice }: EngineFlags): EngineRequest {
  const request = { engine, cuda_device: cudaDevice };
  const contradiction = contradictionIn(request);
  if (contradiction) throw new TritiumError('input', `--cuda-device ${contradiction.message}`);
  return request;
}

export function announced(placement: Placement): Placement {
  if (placement.remark !== undefined) console.error(`engine: ${placement.remark}`);
  return placement;
}

export async function onChosenEngine<Result>(
  flags: EngineFlags,
  use: (engine: Engine) => Promise<Result>,
): Promise<Result> {
  return withEngine(announced(await place(requestOf(flags))), use);
}
