/** What the processes of python/tritium_engine say to their worker, one JSON object a line. */
import { z } from 'zod';
import { count, failure, text } from '../../../../events/values.js';
import { memorySample, rankIdentity } from '../../rules/gpu.js';

/** The first line. A null rank is a node's torchrun, which connects only so as to end with the worker. */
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

export const exportStatistics = z.object({
  scaleMaxAbsError: z.number(),
  reconstructionMaxAbsDelta: z.number(),
  reconstructionSquaredErrorSum: z.number(),
  reconstructionElementCount: count,
});

/** `call` names a method of `Server` in server.py, and the other keys are its arguments. */
export type Request = { readonly call: string } & Readonly<Record<string, unknown>>;
