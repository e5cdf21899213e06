/** Seals and compares checkpoints. A checkpoint counts only once it is complete, synced and described by its seal. */
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { syncPath } from '../../../platform/files/durable.js';
import { fileSha256, readJson, readJsonLines, writeJson } from '../files.js';
import type { Runtime } from '../rules/records.js';

const SEAL_FILE = 'seal.json';
export const EVIDENCE_FILE = 'rollout-evidence.jsonl';
export const ADAPTER_WEIGHTS = 'adapter_model.safetensors';
export const ADAPTER_FILES = ['adapter_config.json', ADAPTER_WEIGHTS];
const TRAINER_STATE = 'trainer_state.json';
const REQUIRED_FILES = [
  ...ADAPTER_FILES,
  'optimizer.pt',
  'scheduler.pt',
  'rng_state.pth',
  TRAINER_STATE,
  EVIDENCE_FILE,
];

export interface Seal {
  readonly optimizer_step: number;
  /** The step at which the process that saved it began. */
  readonly resumed_from_step: number;
  readonly runtime: Runtime;
  /** Digests of the contents of the optimiser's, the scheduler's and the random generators' files. */
  readonly state_sha256: Readonly<Record<string, string | null>>;
  readonly files_sha256: Readonly<Record<string, string>>;
}

interface Expectation {
  readonly rolloutsPerStep: number;
  /** The checkpoint whose evidence the new one must extend. */
  readonly previous: string | undefined;
}

function findProblem(folder: string, step: number, expected: Expectation): string | undefined {
  const { rolloutsPerStep, previous } = expected;
  const missing = REQUIRED_FILES.find((name) => !existsSync(join(folder, name)));
  if (missing !== undefined) return `it lacks ${missing}`;
  const { global_step } = readJson(join(folder, TRAINER_STATE)) as { global_step: unknown };
  if (global_step !== step) return `its ${TRAINER_STATE} is of step ${String(global_step)}`;

  const evidence = join(folder, EVIDENCE_FILE);
  const rollouts = readJsonLines(evidence) as { step: unknown }[];
  const isInOrder = rollouts.every(
    (rollout, index) => rollout.step === Math.floor(index / rolloutsPerStep) + 1,
  );
  if (!isInOrder || rollouts.length !== step * rolloutsPerStep)
    return `its evidence does not hold ${rolloutsPerStep} rollouts for each step`;
  const earlier = previous === undefined ? Buffer.alloc(0) : readFileSync(join(previous, EVIDENCE_FILE));
  const continues = readFileSync(evidence).subarray(0, earlier.length).equals(earlier);
  return continues ? undefined : `its evidence does not continue that of ${String(previous)}`;
}

export async function sealCheckpoint(
  folder: string,
  facts: Omit<Seal, 'files_sha256'>,
  expected: Expectation,
): Promise<void> {
  const problem = findProblem(folder, facts.optimizer_step, expected);
  if (problem !== undefined) {
    throw new TritiumError(
      'stage',
      `the checkpoint of step ${facts.optimizer_step} cannot be sealed: ${problem}; compare the trainer's packages with \`tritium doctor\``,
    );
  }
  const files_sha256: Record<string, string> = {};
  for (const name of readdirSync(folder).sort()) {
    syncPath(join(folder, name));
    files_sha256[name] = await fileSha256(join(folder, name));
  }
  writeJson(join(folder, SEAL_FILE), { ...facts, files_sha256 } satisfies Seal);
}

export function readSeal(checkpoint: string): Seal {
  return readJson(join(checkpoint, SEAL_FILE)) as Seal;
}

export function sealSha256(checkpoint: string): Promise<string> {
  return fileSha256(join(checkpoint, SEAL_FILE));
}

function differingKeys(left: Map<string, unknown>, right: Map<string, unknown>): string[] {
  return [...new Set([...left.keys(), ...right.keys()])].filter((key) => left.get(key) !== right.get(key));
}

function runtimeFields({ python, packages, device }: Runtime): Map<string, unknown> {
  const deviceFields = Object.entries(device).map(([key, value]) => [`device ${key}`, value] as const);
  return new Map<string, unknown>([['Python', python], ...Object.entries(packages), ...deviceFields]);
}

/** Returns one phrase for each difference, such as "trl is 1.21.0, not 1.20.0". */
export function runtimeChanges(qualified: Runtime, found: Runtime): string[] {
  const [before, after] = [runtimeFields(qualified), runtimeFields(found)];
  return differingKeys(before, after).map(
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

function stateDigests({ files_sha256: files, state_sha256: state }: Seal): Map<string, unknown> {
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
  return [...differingKeys(stateDigests(left), stateDigests(right)), ...runtimes];
}
