/** The keys with which a config asks for an engine. docs/gpus.md describes them. */
import { z } from 'zod';
import { chosenExecutors, type ChosenExecutor } from '../../../executors/index.js';
import { oneOf, section, wholeNumber } from '../../../formats/schema.js';

/** Each rank's evidence of a step must fit in one event. */
const MOST_RANKS = 128;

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
    .describe('The longest that a rank may be silent while it owes an answer. By default 1800.'),
}).refine(({ devices: { length }, nodes }) => length * nodes >= 2 && length * nodes <= MOST_RANKS, {
  path: ['devices'],
  error: `must give from 2 to ${MOST_RANKS} ranks over all nodes; for one GPU, use cuda_device`,
});

export const ENGINE_KEYS = {
  engine: oneOf(['auto', 'native', 'torch'])
    .optional()
    .describe('What computes. auto, the default, takes a usable GPU.'),
  cuda_device: wholeNumber(0).nullish().describe('The GPU to use, by its CUDA ordinal.'),
  distributed: distributed.nullish().describe('Trains on several GPUs.'),
};

export type EngineRequest = z.infer<z.ZodObject<typeof ENGINE_KEYS>>;

/** The ordinals of the GPUs that a request names, on each node. */
export function namedGpus({ cuda_device: device, distributed }: EngineRequest): number[] {
  return (distributed?.devices ?? [device]).filter((each) => typeof each === 'number');
}

/** The message continues the key's name. */
interface Contradiction {
  readonly path: string[];
  readonly message: string;
}

/** Each stage's job gets what its engine needs, so the executor's own keys may only repeat that. */
function clusterContradiction(
  request: EngineRequest,
  { key, asked: { nodes, gpus } }: ChosenExecutor,
): Contradiction | undefined {
  if (nodes !== undefined && nodes !== (request.distributed?.nodes ?? 1))
    return { path: [key, 'nodes'], message: 'differs from distributed.nodes; set only that' };
  const named = namedGpus(request).length;
  const isOpen = named === 0 && request.engine !== 'native' && !request.distributed;
  if (gpus === undefined || gpus === named || (isOpen && gpus === 1)) return undefined;
  const message = `is ${gpus}, which is not what the engine uses; remove it, and name the GPUs in cuda_device or distributed.devices`;
  return { path: [key, 'gpus'], message };
}

export function contradictionIn(request: EngineRequest): Contradiction | undefined {
  const hasDevice = typeof request.cuda_device === 'number';
  if (hasDevice && request.distributed)
    return {
      path: ['cuda_device'],
      message: 'cannot stand beside distributed, which has devices; remove one',
    };
  if (request.engine === 'native' && (hasDevice || request.distributed)) {
    const path = [hasDevice ? 'cuda_device' : 'distributed'];
    return { path, message: 'needs the torch engine, but the engine is "native"; remove one of the two' };
  }
  const [executor, another] = chosenExecutors(request);
  if (executor && another)
    return { path: [another.key], message: `conflicts with ${executor.key}; remove one` };
  return executor && clusterContradiction(request, executor);
}
