// What the suites of the torch engine share. It runs on the processor, in the `python3` on the path.
import { readdirSync, readFileSync } from 'node:fs';
import { TorchEngine } from '../../../../../dist/recipes/campaign/engine/torch/torch.js';

/** No test may reach a GPU of the machine, or any interface but the loopback. */
export const ON_LOOPBACK = {
  CUDA_VISIBLE_DEVICES: '',
  TRITIUM_ENGINE_PYTHON: 'python3',
  TRITIUM_THREADS: '1',
  TRITIUM_NODE_ADDRESS: '127.0.0.1',
};

export function torchEngine(distributed, environment = {}) {
  Object.assign(process.env, ON_LOOPBACK);
  return new TorchEngine({ name: 'torch', device: 'cpu', distributed }, { ...process.env, ...environment });
}

export function variablesOf(pid) {
  try {
    return readFileSync(`/proc/${pid}/environ`, 'utf8').split('\0');
  } catch {
    return [];
  }
}

/** The living processes whose environment has all of these entries. */
export function processesWith(...entries) {
  return readdirSync('/proc')
    .map(Number)
    .filter((pid) => Number.isInteger(pid) && entries.every((entry) => variablesOf(pid).includes(entry)));
}
