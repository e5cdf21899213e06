/** What must be equal between two checkpoints of one step, and between two runtimes. */
import { TritiumError } from '../../errors.js';
import { ADAPTER_WEIGHTS, EVIDENCE_FILE, type Seal } from './checkpoint-seal.js';
import type { Runtime } from './rules/records.js';

function differing(left: Map<string, unknown>, right: Map<string, unknown>): string[] {
  return [...new Set([...left.keys(), ...right.keys()])].filter((key) => left.get(key) !== right.get(key));
}

function factsOf({ python, packages, device }: Runtime): Map<string, unknown> {
  const ofDevice = Object.entries(device).map(([key, value]) => [`device ${key}`, value] as const);
  return new Map<string, unknown>([['Python', python], ...Object.entries(packages), ...ofDevice]);
}

/** One phrase for each difference, such as "trl is 1.21.0, not 1.20.0". */
export function runtimeChanges(qualified: Runtime, found: Runtime): string[] {
  const [before, after] = [factsOf(qualified), factsOf(found)];
  return differing(before, after).map(
    (key) => `${key} is ${String(after.get(key))}, not ${String(before.get(key))}`,
  );
}

export function checkRuntime(qualified: Runtime | undefined, found: Runtime): void {
  const changes = qualified ? runtimeChanges(qualified, found) : [];
  if (changes.length === 0) return;
  const threads = qualified?.device.threads;
  const hint = threads && threads !== found.device.threads ? ` (set OMP_NUM_THREADS=${threads})` : '';
  throw new TritiumError(
    'altered',
    `this is not the runtime that passed resume qualification: ${changes.join('; ')}; resume on that runtime${hint}, or prepare a new experiment`,
  );
}

function partsOf({ files_sha256: files, state_sha256: state }: Seal): Map<string, unknown> {
  // NaN equals nothing, so a part that both checkpoints lack is a difference too.
  return new Map([
    ['adapter', files[ADAPTER_WEIGHTS] ?? NaN],
    ['optimiser', state.optimizer ?? NaN],
    ['scheduler', state.scheduler ?? NaN],
    ['RNG state', state.rng ?? NaN],
    ['rollout evidence', files[EVIDENCE_FILE] ?? NaN],
  ]);
}

export function unequalParts(left: Seal, right: Seal): string[] {
  const runtimes = runtimeChanges(left.runtime, right.runtime).map((change) => `runtime (${change})`);
  return [...differing(partsOf(left), partsOf(right)), ...runtimes];
}
