/** What ranks must agree on. The worker hears each of them on a link of its own, and compares. */
import { isDeepStrictEqual } from 'node:util';
import { TritiumError, type FailureKind } from '../../../../errors.js';
import { modelOfGpu, sharedGpu } from '../../rules/ranks.js';
import type { Started } from './protocol.js';

export interface Matter {
  readonly what: string;
  readonly kind: FailureKind;
  readonly remedy: string;
}

const SAME_MACHINES = 'give every node the same installation and model of GPU';
const SAME_FILES = "give every node the run's folder and inputs at the same paths";

export const MATTERS = {
  plan: { what: 'plan', kind: 'altered', remedy: SAME_FILES },
  start: { what: 'weights to start from', kind: 'altered', remedy: SAME_FILES },
  step: { what: 'step', kind: 'stage', remedy: 'repeat the command to go on from the last checkpoint' },
  weights: {
    what: 'weights',
    kind: 'stage',
    remedy: 'they have diverged and were not saved; check the hardware, and go on from the last checkpoint',
  },
} as const satisfies Record<string, Matter>;

/** By default each rank's value must be rank 0's. */
export function demandSame(matter: Matter, values: readonly unknown[], expected = values[0]): void {
  const rank = values.findIndex((value) => !isDeepStrictEqual(value, expected));
  if (rank < 0) return;
  const [found, wanted] = [values[rank], expected].map((value) => JSON.stringify(value ?? null));
  throw new TritiumError(
    matter.kind,
    `rank ${rank} disagrees on the ${matter.what}: it has ${String(found)}, not ${String(wanted)}; ${matter.remedy}`,
  );
}

export function demandAlike(ranks: readonly Started[]): void {
  const traits: Record<string, (rank: Started) => unknown> = {
    "engine's code": ({ code }) => code,
    'version of PyTorch': ({ torch }) => torch,
    'instruction set': ({ instructionSet }) => instructionSet,
    'model of GPU': ({ gpu }) => gpu && modelOfGpu(gpu),
  };
  for (const [what, of] of Object.entries(traits))
    demandSame({ what, kind: 'input', remedy: SAME_MACHINES }, ranks.map(of));
  const shared = sharedGpu(ranks);
  if (shared !== undefined) throw new TritiumError('input', `${shared}; give each rank a GPU of its own`);
}
