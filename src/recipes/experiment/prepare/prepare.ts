/** `experiment prepare`: checks every input, then writes the folder that preregisters the experiment. */
import { join } from 'node:path';
import { pathIdentity } from '../../../platform/files/paths.js';
import { buildVersion } from '../../../platform/installation.js';
import { SELECTION_RULE_VERSION } from '../../../projections/run/selection.js';
import { PYTHON_PROTOCOL_VERSION } from '../python/process.js';
import { writeFile, writeJson } from '../files.js';
import { freezeSources } from '../frozen.js';
import {
  EXPERIMENT_FORMAT,
  type Dataset,
  type EvaluationPlan,
  type ExperimentPlan,
  type TrainingConfig,
} from '../rules/documents.js';
import { PLAN_DIGEST_FILE, PLAN_FILE } from '../rules/layout.js';
import { gatherInputs, QUALIFICATION, type Inputs, type Settings } from './inputs.js';

const TOOL_CALLING_ITERATIONS = 3;
const TRAINING_FILE = 'training.json';
const EVALUATION_FILE = 'evaluation-plan/plan.json';
const CARRY_FILE = 'budget-carry.txt';
const RULE =
  "The best DEV agent score whose DEV math score is at most math_margin below the baseline's; ties go to the earliest. If none is, the best agent score, with dev_acceptance false.";
const NOTICE =
  'These figures come from training once, on generated stock questions. They do not carry over to other tasks, and are no ground for shipping the model.';

function writeData(folder: string, { tasks, math }: Inputs, testTasks: number) {
  const write = (path: string, bytes: string | Buffer, count: number): Dataset => ({
    path,
    sha256: writeFile(join(folder, path), bytes),
    count,
  });
  const taskSet = (name: string, path: string, used = Infinity): Dataset => {
    const rows = tasks[name] ?? [];
    return write(path, rows.map((row) => `${JSON.stringify(row)}\n`).join(''), Math.min(used, rows.length));
  };
  const mathSet = (split: 'dev' | 'test'): Dataset => {
    const { format, bytes, problems } = math[split];
    return write(`evaluation-plan/math-${split}.${format}`, bytes, problems.length);
  };
  return {
    train: taskSet('train', 'train.jsonl'),
    qualification: taskSet('qualification', 'resume-qualification/train.jsonl'),
    agent_dev: taskSet('dev', 'evaluation-plan/agent-dev.jsonl'),
    agent_test: taskSet('test', 'evaluation-plan/agent-test.jsonl', testTasks),
    math_dev: mathSet('dev'),
    math_test: mathSet('test'),
  };
}

function buildTrainingConfig(settings: Settings, inputs: Inputs, dataset: Dataset): TrainingConfig {
  return {
    schema_version: 1,
    model: inputs.baseline,
    dataset,
    seed: settings.seed,
    device: settings.device,
    dtype: settings.dtype,
    chat_template_kwargs: { enable_thinking: settings.thinking },
    training: {
      max_steps: Math.max(...inputs.steps),
      learning_rate: settings.learningRate,
      beta: settings.beta,
      temperature: settings.temperature,
      num_generations: settings.generations,
      tasks_per_step: settings.tasksPerStep,
      max_completion_length: settings.maxTokens,
      max_tool_calling_iterations: TOOL_CALLING_ITERATIONS,
    },
    lora: { r: settings.loraRank, lora_alpha: 2 * settings.loraRank, target_modules: 'all-linear' },
  };
}

function buildEvaluationPlan(
  settings: Settings,
  { baseline, tokenizer, chat }: Inputs,
  datasets: EvaluationPlan['datasets'],
): EvaluationPlan {
  return {
    schema_version: 1,
    baseline,
    tokenizer,
    chat,
    chat_template_kwargs: { enable_thinking: settings.thinking },
    device: settings.device,
    dtype: settings.dtype,
    datasets,
    seeds: { dev: [...settings.devSeeds], test: [...settings.testSeeds] },
    temperature: settings.temperature,
    max_new_tokens: { agent: settings.maxTokens, math: settings.mathMaxTokens },
    max_tool_calling_iterations: TOOL_CALLING_ITERATIONS,
    batch_size: settings.evalBatchSize,
  };
}

export interface Prepared {
  readonly path: string;
  readonly sha256: string;
  readonly plan: ExperimentPlan;
  readonly templateOrigin: Inputs['chat']['origin'];
}

export async function prepareExperiment(settings: Settings): Promise<Prepared> {
  const folder = pathIdentity(settings.output);
  const inputs = await gatherInputs(settings, folder);
  const { carry } = inputs;
  const { train, qualification, ...datasets } = writeData(folder, inputs, settings.testTasks);
  const protocol = buildEvaluationPlan(settings, inputs, datasets);
  const training = buildTrainingConfig(settings, inputs, train);
  const plan: ExperimentPlan = {
    format: EXPERIMENT_FORMAT,
    status: 'prepared',
    release_eligible: false,
    root: folder,
    created_at: new Date().toISOString(),
    prepared_by: buildVersion(),
    python_protocol: PYTHON_PROTOCOL_VERSION,
    evaluation_plan: EVALUATION_FILE,
    evaluation_plan_sha256: writeJson(join(folder, EVALUATION_FILE), protocol),
    training_config: TRAINING_FILE,
    training_config_sha256: writeJson(join(folder, TRAINING_FILE), training),
    train_sha256: train.sha256,
    source_sha256: freezeSources(folder),
    checkpoint_steps: inputs.steps,
    checkpoint_interval: settings.checkpointInterval,
    max_gpu_wall_seconds: Math.min(inputs.budgetMs, carry?.limitMs ?? Infinity) / 1000,
    resume_qualification: { ...QUALIFICATION, dataset: qualification },
    selection: { rule: RULE, rule_version: SELECTION_RULE_VERSION, math_margin: settings.mathMargin },
    budget_carry: carry
      ? { path: CARRY_FILE, sha256: writeFile(join(folder, CARRY_FILE), carry.note), key: carry.key }
      : null,
    notice: NOTICE,
  };
  const path = join(folder, PLAN_FILE);
  const sha256 = writeJson(path, plan);
  writeFile(join(folder, PLAN_DIGEST_FILE), `${sha256}  ${PLAN_FILE}\n`);
  return { path, sha256, plan, templateOrigin: inputs.chat.origin };
}
