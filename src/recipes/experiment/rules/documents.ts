/** The three files that `experiment prepare` freezes. Together they are a run's `params`. */
import { z } from 'zod';
import { count, hash, json, positive, text } from '../../../events/values.js';

const object = z.strictObject;

/** A path is relative to the experiment's folder unless it is absolute. */
export const pinned = object({ path: text, sha256: hash });
export type Pinned = z.infer<typeof pinned>;

const dataset = pinned.extend({ count: positive });
export type Dataset = z.infer<typeof dataset>;

const device = z.enum(['cuda', 'cpu']);
const dtype = z.enum(['bfloat16', 'float32']);
const templateOptions = z.record(z.string(), z.boolean());
const seeds = z.array(count).min(1);

export const chatFormat = object({
  origin: z.enum(['tokenizer', 'tritium']),
  chat_template: text,
  response_template: json,
  stop_tokens: z.array(text).min(1),
});

export const trainingConfig = object({
  schema_version: z.literal(1),
  model: pinned,
  dataset,
  seed: count,
  device,
  dtype,
  chat_template_kwargs: templateOptions,
  training: object({
    max_steps: positive,
    learning_rate: z.number().positive(),
    beta: z.number().nonnegative(),
    temperature: z.number().positive(),
    num_generations: positive,
    tasks_per_step: positive,
    max_completion_length: positive,
    max_tool_calling_iterations: positive,
  }),
  lora: object({ r: positive, lora_alpha: positive, target_modules: text }),
});
export type TrainingConfig = z.infer<typeof trainingConfig>;

export const evaluationPlan = object({
  schema_version: z.literal(1),
  baseline: pinned,
  tokenizer: pinned,
  chat: chatFormat,
  chat_template_kwargs: templateOptions,
  device,
  dtype,
  datasets: object({ agent_dev: dataset, agent_test: dataset, math_dev: dataset, math_test: dataset }),
  seeds: object({ dev: seeds, test: seeds }),
  temperature: z.number().positive(),
  max_new_tokens: object({ agent: positive, math: positive }),
  max_tool_calling_iterations: positive,
  batch_size: positive,
});
export type EvaluationPlan = z.infer<typeof evaluationPlan>;

export const EXPERIMENT_FORMAT = 'tritium-experiment.v1';

export const experimentPlan = object({
  format: z.literal(EXPERIMENT_FORMAT),
  status: z.literal('prepared'),
  release_eligible: z.literal(false),
  /** The folder in which it was prepared. Nothing reads this, so the folder may move. */
  root: text,
  created_at: text,
  /** The version of the tritium that prepared it. Plans from 0.1.0 lack this, `python_protocol` and `rule_version`. */
  prepared_by: text.optional(),
  python_protocol: positive.optional(),
  evaluation_plan: text,
  evaluation_plan_sha256: hash,
  training_config: text,
  training_config_sha256: hash,
  train_sha256: hash,
  source_sha256: z.record(text, hash),
  checkpoint_steps: z.array(positive).min(1),
  checkpoint_interval: positive,
  max_gpu_wall_seconds: z.number().positive(),
  resume_qualification: object({ steps: positive, stop_step: positive, seed: count, dataset }),
  selection: object({ rule: text, rule_version: positive.optional(), math_margin: z.number().nonnegative() }),
  budget_carry: pinned.extend({ key: text.nullable() }).nullable(),
  notice: text,
});
export type ExperimentPlan = z.infer<typeof experimentPlan>;

export const experimentParams = object({
  version: z.literal(1),
  plan_sha256: hash,
  plan: experimentPlan,
  training: trainingConfig,
  protocol: evaluationPlan,
});
export type ExperimentParams = z.infer<typeof experimentParams>;
