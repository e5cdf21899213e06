import { InvalidArgumentError, Option, type Command } from 'commander';
import { ALWAYS_JSON, numberThat, positiveNumber, wholeNumberIn } from '../../../cli/shared/io.js';
import { jsonText } from '../files.js';
import type { Settings } from '../prepare/inputs.js';
import { prepareExperiment } from '../prepare/prepare.js';
import { ROLES } from '../python/environments.js';

async function prepare(settings: Settings): Promise<void> {
  const { path, sha256, plan, templateOrigin } = await prepareExperiment(settings);
  process.stdout.write(jsonText(plan));
  if (templateOrigin === 'tritium')
    console.error("The tokenizer's chat template does not support tool calls, so tritium's own is used.");
  console.error(`The plan's SHA-256 is ${sha256}. Run it with:\n  tritium experiment run --plan ${path}`);
}

const MAX_LIST_LENGTH = 32;
const atLeast = (min: number) => wholeNumberIn(min, 2 ** 31 - 1);

function numberList(min: number): (written: string) => number[] {
  return (written) => {
    const values = written.split(',').map(atLeast(min));
    if (new Set(values).size === values.length && values.length <= MAX_LIST_LENGTH) return values;
    throw new InvalidArgumentError(
      `Give up to ${MAX_LIST_LENGTH} different numbers, with commas between them.`,
    );
  };
}

const fraction = numberThat((value) => value >= 0 && value <= 1, 'a number from 0 to 1');

export const examples = [
  'experiment prepare --baseline base --math-dev gsm8k-dev.jsonl \\\n--mgsm mgsm_de.tsv --output exp',
];

export function define(command: Command): void {
  command
    .requiredOption('--baseline <dir>', 'a Hugging Face model folder, in BF16')
    .option('--tokenizer <dir>', "its tokenizer's folder (default: the baseline)")
    .requiredOption('--math-dev <file>', 'math problems for DEV, such as GSM8K JSONL')
    .requiredOption('--mgsm <file>', "math problems for TEST, such as MGSM's TSV")
    .requiredOption('--output <dir>', 'a folder that is new or empty')
    .option('--python <path>', ROLES.trainer.help)
    .option('--json', ALWAYS_JSON)
    .optionsGroup('Budget and device:')
    .option('--budget <duration>', 'the running time of all attempts together', '8h')
    .option('--budget-carry <file>', "start from a predecessor's spend and deadline (see `tritium carry`)")
    .option('--carry-key <key>', 'the verifier key that must have signed that carry')
    .addOption(new Option('--device <name>', 'where models run').choices(['cuda', 'cpu']).default('cuda'))
    .addOption(
      new Option('--dtype <name>', 'the precision of their arithmetic')
        .choices(['bfloat16', 'float32'])
        .default('bfloat16'),
    )
    .optionsGroup('Training:')
    .option('--steps <n>', 'optimiser steps (default: 256)', atLeast(1))
    .option(
      '--checkpoints <steps>',
      'the candidate steps (default: after a quarter, a half and all)',
      numberList(1),
    )
    .option(
      '--checkpoint-interval <n>',
      'steps between the checkpoints that a crash resumes from',
      atLeast(1),
      64,
    )
    .option('--learning-rate <rate>', "AdamW's constant rate", positiveNumber, 5e-6)
    .option(
      '--beta <weight>',
      'the weight of the KL penalty against the baseline',
      numberThat((value) => value >= 0, 'a number of at least 0'),
      0.1,
    )
    .option('--lora-rank <n>', "the adapter's rank; alpha is twice that", atLeast(1), 16)
    .option('--generations <n>', 'rollouts of each task', atLeast(2), 8)
    .option('--tasks-per-step <n>', 'groups of rollouts in a step', atLeast(1), 1)
    .option('--train-tasks <n>', 'tasks to cycle through in training', atLeast(1), 256)
    .option('--seed <n>', 'the seed of the tasks and of training', atLeast(0), 20261020)
    .optionsGroup('Sampling:')
    .option('--temperature <t>', 'the temperature in training and evaluation', positiveNumber, 0.8)
    .option('--max-tokens <n>', 'the limit for an episode, tool results included', atLeast(1), 768)
    .option('--math-max-tokens <n>', 'the limit for a math answer', atLeast(1), 768)
    .option('--no-thinking', 'set enable_thinking to false in the chat template')
    .optionsGroup('Evaluation and selection:')
    .option('--dev-tasks <n>', 'agent tasks on DEV', atLeast(2), 64)
    .option('--test-tasks <n>', 'agent tasks on TEST', atLeast(2), 128)
    .option('--math-dev-problems <n>', 'use only the first n problems of --math-dev', atLeast(2))
    .option('--math-test-problems <n>', 'use only the first n problems of --mgsm', atLeast(2))
    .option('--dev-seeds <seeds>', 'each DEV item is sampled once per seed', numberList(0), [1, 2])
    .option('--test-seeds <seeds>', 'each TEST item is sampled once per seed', numberList(0), [3, 4, 5])
    .option('--eval-batch-size <n>', 'items that are evaluated together', atLeast(1), 64)
    .option(
      '--math-margin <share>',
      "how far a candidate's DEV math score may fall below the baseline's",
      fraction,
      0.02,
    )
    .action(prepare);
}
