/** The config keys that choose an engine. docs/gpus.md describes them. */
import { z } from 'zod';
import { chosenExecutors } from '../../../executors/index.js';
import { oneOf, section, wholeNumber } from '../../../formats/schema.js';

/** All ranks' evidence for a step must fit in one event. */
const MAX_RANKS = 128;

const notDevices = { error: 'must list CUDA ordinals, such as [0, 1], or be "cpu" once for each rank' };
const devices = z
  .union([z.array(z.int().nonnegative()), z.array(z.literal('cpu'))], notDevices)
  .refine((list) => list.includes('cpu' as never) || new Set<unknown>(list).size === list.length, {
    error: 'must not name a GPU twice',
  });

const distributed = section({
  devices: devices.describe('CUDA ordinals on each node, or "cpu" once for each rank.'),
  nodes: wholeNumber(1).default(1).describe('How many nodes of the cluster.'),
  worker_timeout_seconds: wholeNumber(1)
    .optional()
    .describe('The longest that a rank may be silent while an answer is due. By default 1800.'),
}).refine(({ devices: { length }, nodes }) => length * nodes >= 2 && length * nodes <= MAX_RANKS, {
  path: ['devices'],
  error: `must give from 2 to ${MAX_RANKS} ranks over all nodes; for one GPU, use cuda_device`,
});

export const ENGINE_KEYS = {
  engine: oneOf(['auto', 'native', 'torch'])
    .optional()
    .describe('The engine. The default, auto, uses a GPU if it can.'),
  cuda_device: wholeNumber(0).nullish().describe('The GPU to use, by its CUDA ordinal.'),
  distributed: distributed.nullish().describe('Trains on several GPUs.'),
};

export type EngineRequest = z.infer<z.ZodObject<typeof ENGINE_KEYS>>;

/** Returns the CUDA ordinals that a request names, on each node. */
export function namedGpus({ cuda_device: device, distributed }: EngineRequest): number[] {
  return (distributed?.devices ?? [device]).filter((each) => typeof each === 'number');
}

/** Keys that conflict with others, each with the message that is printed after its name. */
export type Conflicts = Generator<[key: string, message: string], void>;

export function* engineConflicts(request: EngineRequest): Conflicts {
  const { engine, distributed } = request;
  const hasDevice = typeof request.cuda_device === 'number';
  if (hasDevice && distributed) yield ['cuda_device', 'conflicts with distributed.devices; remove one'];
  if (engine === 'native' && (hasDevice || distributed)) {
    const key = hasDevice ? 'cuda_device' : 'distributed';
    yield [key, 'needs the torch engine, but the engine is "native"; remove one of the two'];
  }
  const [executor, another] = chosenExecutors(request);
  if (!executor) return;
  if (another) yield [another.key, `conflicts with ${executor.key}; remove one`];
  // Each stage's job is sized by its engine, so the executor's own keys may only repeat those sizes.
  const { nodes, gpus } = executor.asked;
  if (nodes !== undefined && nodes !== (distributed?.nodes ?? 1))
    yield [`${executor.key}.nodes`, 'differs from distributed.nodes; set only that'];
  const named = namedGpus(request).length;
  const isOpen = named === 0 && engine !== 'native' && !distributed;
  if (gpus === undefined || gpus === named || (isOpen && gpus === 1)) return;
  const remedy = 'remove it, and name the GPUs in cuda_device or distributed.devices';
  yield [`${executor.key}.gpus`, `is ${gpus}, which is not what the engine uses; ${remedy}`];
}
