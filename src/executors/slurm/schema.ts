/** The `slurm` key, as people write it and as it is frozen. docs/slurm.md describes it. */
import { z } from 'zod';
import type { JobSize } from '../../events/frozen-plan.js';
import { count, positive, text as filled } from '../../events/values.js';
import { expecting, listOf, section, text, wholeNumber } from '../../formats/schema.js';
import { positiveDuration } from '../../plan/budget-schema.js';
import type { PlanKey } from '../executor.js';
import { argumentProblem, settingsProblem } from './rules.js';

const MIN_JOB_MS = 60_000;

/** A name. Accounts are often numbers, so those are accepted too. */
const word = z.preprocess(
  (written) => (typeof written === 'number' ? String(written) : written),
  text.regex(/^\S+$/, { error: 'must be one word' }),
);

const memorySize = expecting('a size with its unit, such as 500M or 64G');

const argument = text.superRefine((written, context) => {
  const message = argumentProblem(written);
  if (message !== undefined) context.addIssue({ code: 'custom', message });
});

const slurmSchema = section(
  {
    partition: word.optional().describe("sbatch's --partition."),
    account: word.optional().describe("sbatch's --account."),
    nodes: wholeNumber(1).optional().describe('How many nodes, with one task on each. By default 1.'),
    cpus: wholeNumber(1).optional().describe('Processors for each task.'),
    memory: z
      .string(memorySize)
      .regex(/^\d+[KMGTkmgt][Bb]?$/, memorySize)
      .optional()
      .describe('For each node, with its unit: 500M, 64G.'),
    gpus: wholeNumber(0).optional().describe("GPUs on each node. By default the stage's own `gpus`."),
    gpu_type: word.optional().describe("The type of GPU, as Slurm's --gres names it."),
    time: positiveDuration
      .refine((ms) => ms >= MIN_JOB_MS, { error: 'must be at least 1m, since Slurm counts in minutes' })
      .optional()
      .describe(
        'The most that one job asks for. Set it when the budget is longer than the partition allows.',
      ),
    args: listOf(argument)
      .optional()
      .describe('Further options for sbatch, each written --name or --name=value.'),
  },
  'a map such as {partition: gpu, gpus: 4}',
);
export type WrittenSlurm = z.output<typeof slurmSchema>;

/** What a frozen stage asks of Slurm. Processors, memory and GPUs are for each node. */
const frozenSlurm = z.strictObject({
  partition: filled.nullable(),
  account: filled.nullable(),
  nodes: positive,
  cpus: positive.nullable(),
  memory: filled.nullable(),
  gpus: count.nullable(),
  gpu_type: filled.nullable(),
  /** The longest that one job may ask for. */
  time_ms: positive.nullable(),
  args: z.array(filled),
});
export type FrozenSlurm = z.infer<typeof frozenSlurm>;

function freeze(written: WrittenSlurm, size?: JobSize): FrozenSlurm {
  const { nodes = 1, gpus = null } = size ?? written;
  return {
    partition: written.partition ?? null,
    account: written.account ?? null,
    nodes,
    cpus: written.cpus ?? null,
    memory: written.memory?.toUpperCase().replace(/B$/, '') ?? null,
    gpus,
    gpu_type: size && !gpus ? null : (written.gpu_type ?? null),
    time_ms: written.time ?? null,
    args: written.args ?? [],
  };
}

export const planKey: PlanKey<WrittenSlurm, FrozenSlurm> = {
  schema: slurmSchema,
  descriptions: {
    plan: 'Runs every stage as a Slurm job, with these resources.',
    stage: "Its own Slurm resources, or false to run on the daemon's machine.",
    config: 'Runs the stages as Slurm jobs, with these resources.',
  },
  textKeys: ['partition', 'account', 'gpu_type'],
  freeze,
  frozen: frozenSlurm,
  problem: settingsProblem,
};
