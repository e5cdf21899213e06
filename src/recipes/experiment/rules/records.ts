/** The records that an experiment's stages put in the ledger. */
import { z } from 'zod';
import { count, hash, positive, text } from '../../../events/values.js';

const object = z.strictObject;

/** Everything besides the frozen inputs that bit-exact results depend on. */
export const runtime = object({
  python: text,
  packages: z.record(text, text),
  device: object({ type: text, name: text, capability: text, threads: positive.nullable() }),
});
export type Runtime = z.infer<typeof runtime>;

export const gymIdentity = object({
  front: z.enum(['nemo', 'plain']),
  nemo_gym: text.nullable(),
  executable: text,
  python: text,
  rules_sha256: hash,
});

export const EXPERIMENT_RECORDS = {
  preflight: object({ python: text, gym_python: text, gym: gymIdentity, runtime }),
  qualification: object({ proof_sha256: hash, runtime }),
  pause: object({}),
  trained: object({ step: positive, seal_sha256: hash, runtime }),
  ancestry: object({ step: positive, seal_sha256: hash, merged_sha256: hash }),
  report: object({
    kind: z.enum(['agent', 'math']),
    seed: count,
    model_sha256: hash,
    report_sha256: hash,
    count: positive,
    /** The sum of the items' scores. */
    total: z.number().nonnegative(),
    runtime,
  }),
  summary: object({ selected_step: positive, dev_acceptance: z.boolean(), summary_sha256: hash }),
} as const;

export type RecordKind = keyof typeof EXPERIMENT_RECORDS;
export type ExperimentRecord<Kind extends RecordKind> = z.infer<(typeof EXPERIMENT_RECORDS)[Kind]>;
