/** The JSON lines that python/tritium_engine's ranks send to the worker, and the checks that they agree. */
import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { TritiumError, type FailureKind } from '../../../../errors.js';
import { count, failure, text } from '../../../../events/values.js';
import { memorySample, modelOfGpu, rankIdentity, sharedGpu } from '../../rules/ranks.js';

/** The first line. A null rank is a node's torchrun, which connects only so that it exits with the worker. */
export const greeting = z.object({ token: text, rank: count.nullable() });

const stepReport = z.object({
  type: z.literal('step'),
  step: count,
  loss: z.number(),
  gradientNorm: z.number().optional(),
  elapsedMs: z.number(),
  residentBytes: count,
  memory: memorySample.nullable(),
});
export type StepReport = z.infer<typeof stepReport>;

/** Each call ends in a result or a failure. Before that, `train` reports steps and `calibrate` progress. */
export const answer = z.discriminatedUnion('type', [
  stepReport,
  z.object({ type: z.literal('progress'), done: count, total: count }),
  z.object({ type: z.literal('result'), value: z.unknown() }),
  failure.extend({ type: z.literal('failure') }),
]);
export type Answer = z.infer<typeof answer>;

export const started = rankIdentity.extend({
  numerics: count,
  code: text,
  torch: text,
  instructionSet: text,
});
export type Started = z.infer<typeof started>;

export const studentMemory = z.object({
  host: count,
  gpu: z.object({ needed: count, free: count }).nullable(),
});

export const windowComparison = z.object({
  loss: z.number(),
  referenceLoss: z.number(),
  divergence: z.number(),
  agreements: z.number(),
});

export const exportStatistics = z.object({
  scaleMaxAbsError: z.number(),
  reconstructionMaxAbsDelta: z.number(),
  reconstructionSquaredErrorSum: z.number(),
  reconstructionElementCount: count,
});

/** `call` names a method of `Server` in server.py, and the other keys are its arguments. */
export type Request = { readonly call: string } & Readonly<Record<string, unknown>>;

interface ConsistencyCheck {
  readonly what: string;
  readonly kind: FailureKind;
  readonly remedy: string;
}

const SAME_MACHINES = 'give every node the same installation and model of GPU';
const SAME_FILES = "give every node the run's folder and inputs at the same paths";

export const CONSISTENCY_CHECKS = {
  plan: { what: 'plan', kind: 'altered', remedy: SAME_FILES },
  start: { what: 'weights to start from', kind: 'altered', remedy: SAME_FILES },
  step: { what: 'step', kind: 'stage', remedy: 'repeat the command to continue from the last checkpoint' },
  weights: {
    what: 'weights',
    kind: 'stage',
    remedy:
      'they have diverged and were not saved; check the hardware, and continue from the last checkpoint',
  },
} as const satisfies Record<string, ConsistencyCheck>;

/** Throws unless every rank's value is `expected`, which by default is rank 0's. */
export function requireSame(check: ConsistencyCheck, values: readonly unknown[], expected = values[0]): void {
  const rank = values.findIndex((value) => !isDeepStrictEqual(value, expected));
  if (rank < 0) return;
  const [found, wanted] = [values[rank], expected].map((value) => JSON.stringify(value ?? null));
  throw new TritiumError(
    check.kind,
    `rank ${rank} disagrees on the ${check.what}: it has ${String(found)}, not ${String(wanted)}; ${check.remedy}`,
  );
}

export function requireAlike(ranks: readonly Started[]): void {
  const traits: Record<string, (rank: Started) => unknown> = {
    "engine's code": ({ code }) => code,
    'version of PyTorch': ({ torch }) => torch,
    'instruction set': ({ instructionSet }) => instructionSet,
    'model of GPU': ({ gpu }) => gpu && modelOfGpu(gpu),
  };
  for (const [what, of] of Object.entries(traits))
    requireSame({ what, kind: 'input', remedy: SAME_MACHINES }, ranks.map(of));
  const shared = sharedGpu(ranks);
  if (shared !== undefined) throw new TritiumError('input', `${shared}; give each rank a GPU of its own`);
}
