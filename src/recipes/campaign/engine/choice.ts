/** Selects the engine, from the request and from what the machine has. */
import { TritiumError } from '../../../errors.js';
import type { ChosenExecutor } from '../../../executors/index.js';
import { visibleGpus } from '../../../platform/hardware.js';
import { namedGpus, type EngineRequest } from '../config/engine-keys.js';
import type { TorchChoice } from '../rules/ranks.js';
import type { Engine } from './engine.js';
import { createNativeEngine } from './native.js';
import { findPython } from './torch/python.js';
import { TIMEOUT_VARIABLE, TorchEngine } from './torch/torch.js';

type Environment = NodeJS.ProcessEnv;
type Cluster = Pick<ChosenExecutor, 'key' | 'asked'>;

export interface EngineSelection {
  /** Undefined means the native engine. */
  readonly engine: TorchChoice | undefined;
  /** The environment for the stages, in which only the named GPUs are visible. */
  readonly environment: Environment;
  /** Says what was selected and why, if the request left it open. */
  readonly note?: string;
  /** The engine that was started to try the GPU, if `keepsRunning` was set. `withEngine` takes it over. */
  readonly running?: TorchEngine;
}

const ON_GPU: TorchChoice = { name: 'torch', device: 'cuda' };
const ON_CPU: TorchChoice = { name: 'torch', device: 'cpu' };

/** Returns the choice of a request that names its devices. */
function explicitChoice(request: EngineRequest): TorchChoice | undefined {
  const named = namedGpus(request).length > 0 ? ON_GPU : undefined;
  if (!request.distributed) return named;
  const { nodes, devices } = request.distributed;
  return { ...(named ?? ON_CPU), distributed: { nodes, ranks_per_node: devices.length } };
}

function gpusSeenIn(environment: Environment): Promise<string[]> {
  return visibleGpus(environment as Record<string, string>);
}

/** The daemon assigns any GPU that the submitter can see, so naming GPUs works by hiding the others. */
async function restrictGpus(request: EngineRequest, environment: Environment): Promise<Environment> {
  const ordinals = namedGpus(request);
  if (ordinals.length === 0) return environment;
  const visible = await gpusSeenIn(environment);
  const absent = ordinals.find((ordinal) => ordinal >= visible.length);
  if (absent !== undefined) {
    const key = request.distributed ? 'distributed.devices' : 'cuda_device';
    const seen =
      visible.length === 0 ? 'no GPU can be seen' : `the last that can be seen is ${visible.length - 1}`;
    throw new TritiumError(
      'input',
      `${key} names GPU ${absent}, but ${seen}; check nvidia-smi and CUDA_VISIBLE_DEVICES, or leave it out`,
    );
  }
  return {
    ...environment,
    // nvidia-smi numbers devices by bus, and CUDA by speed unless told otherwise.
    ...(environment.CUDA_VISIBLE_DEVICES === undefined && { CUDA_DEVICE_ORDER: 'PCI_BUS_ID' }),
    CUDA_VISIBLE_DEVICES: ordinals.map((ordinal) => visible[ordinal]).join(','),
  };
}

/** Runs `use` with the engine, and then ends all of the engine's processes. */
export async function withEngine<Result>(
  { engine, environment, running }: EngineSelection,
  use: (engine: Engine) => Promise<Result>,
): Promise<Result> {
  if (!engine) return use(createNativeEngine());
  const torch = running ?? new TorchEngine(engine, environment);
  try {
    return await use(torch);
  } finally {
    await torch.close();
  }
}

async function detectEngine(
  { engine }: EngineRequest,
  environment: Environment,
  keepsRunning: boolean,
): Promise<EngineSelection> {
  const native = (why: string) => ({ engine: undefined, environment, note: `native, ${why}` });
  if ((await gpusSeenIn(environment)).length === 0) {
    if (engine !== 'torch') return native('since no GPU can be seen');
    await findPython('cpu');
    return { engine: ON_CPU, environment, note: 'torch, on the CPU, since no GPU can be seen' };
  }
  // A GPU counts as usable only once the engine has started on it.
  const torch = new TorchEngine(ON_GPU, environment);
  try {
    const note = `torch, on ${String((await torch.identify()).ranks?.[0]?.gpu?.device_name)}`;
    if (keepsRunning) return { engine: ON_GPU, environment, note, running: torch };
    await torch.close();
    return { engine: ON_GPU, environment, note };
  } catch (error) {
    await torch.close();
    if (engine === 'torch' || !(error instanceof TritiumError)) throw error;
    return native(`though a GPU can be seen: ${error.message}`);
  }
}

function clusterChoice({ engine }: EngineRequest, { key, asked }: Cluster) {
  if (asked.gpus) return { engine: ON_GPU, note: 'torch, on a GPU of the cluster' };
  const why = `since the config asks the cluster for no GPU; set ${key}.gpus to 1 for one`;
  return engine === 'torch'
    ? { engine: ON_CPU, note: `torch, on the CPU, ${why}` }
    : { engine: undefined, note: `native, ${why}` };
}

interface EngineContext {
  /** The engine that a started run froze. It applies if the request leaves the choice open. */
  readonly frozen?: { readonly engine: TorchChoice | undefined };
  /** Set when the stages run on a cluster, whose GPUs cannot be probed from this machine. */
  readonly cluster?: Cluster;
  /** Spares a second start. The caller must then pass the selection to `withEngine`, once. */
  readonly keepsRunning?: boolean;
}

export async function selectEngine(
  request: EngineRequest,
  { frozen, cluster, keepsRunning = false }: EngineContext = {},
): Promise<EngineSelection> {
  const timeout = request.distributed?.worker_timeout_seconds;
  const environment = {
    ...process.env,
    ...(timeout !== undefined && { [TIMEOUT_VARIABLE]: String(timeout) }),
  };
  if (request.engine === 'native') return { engine: undefined, environment };
  const named = explicitChoice(request);
  if (cluster) return { ...(named ? { engine: named } : clusterChoice(request, cluster)), environment };
  if (named) {
    const selection = { engine: named, environment: await restrictGpus(request, environment) };
    await findPython(named.device);
    return selection;
  }
  if (frozen?.engine) return { engine: { name: 'torch', device: frozen.engine.device }, environment };
  if (frozen && request.engine !== 'torch') return { engine: undefined, environment };
  return detectEngine(request, environment, keepsRunning);
}
