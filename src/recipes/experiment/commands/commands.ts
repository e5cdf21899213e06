/** Declares `experiment …`, `setup` and `doctor`. Each verb is loaded only when it is used. */
import { InvalidArgumentError, Option, type Command } from 'commander';
import { lazily, numberThat, positiveNumber, wholeNumberIn } from '../../../cli/shared/arguments.js';

const MOST_IN_A_LIST = 32;
const LARGEST = 2 ** 31 - 1;
const TRAINER_PYTHON =
  "the trainer's Python (default: $TRITIUM_PYTHON, or the one that `tritium setup` made)";
const GYM_PYTHON = "the gym's Python (default: $TRITIUM_GYM_PYTHON, or the one that `tritium setup` made)";
const ALWAYS_JSON = 'print JSON, as it does anyway';

const atLeast = (least: number): ((written: string) => number) => wholeNumberIn(least, LARGEST);

function listOf(least: number): (written: string) => number[] {
  return (written) => {
    const values = written.split(',').map(atLeast(least));
    if (new Set(values).size === values.length && values.length <= MOST_IN_A_LIST) return values;
    throw new InvalidArgumentError(
      `Give up to ${MOST_IN_A_LIST} different numbers, with commas between them.`,
    );
  };
}

const fraction = numberThat((value) => value >= 0 && value <= 1, 'a number from 0 to 1');

function addPrepare(experiment: Command): void {
  experiment
    .command('prepare')
    .description('freeze the schedule, the data, the selection rule and the sources in a new folder')
    .requiredOption('--baseline <dir>', 'a Hugging Face model folder, in BF16')
    .option('--tokenizer <dir>', "its tokenizer's folder (default: the baseline)")
    .requiredOption('--math-dev <file>', 'math problems for DEV, such as GSM8K JSONL')
    .requiredOption('--mgsm <file>', "math problems for TEST, such as MGSM's TSV")
    .requiredOption('--output <dir>', 'a folder that is new or empty')
    .option('--python <path>', TRAINER_PYTHON)
    .option('--json', ALWAYS_JSON)
    .optionsGroup('Budget and device:')
    .option('--budget <duration>', 'the running time of all attempts together', '8h')
    .option('--budget-carry <file>', "start from a predecessor's spend and deadline (see `tritium carry`)")
    .option('--carry-key <key>', 'the verifier key that must have signed that carry')
    .addOption(new Option('--device <name>', 'where models run').choices(['cuda', 'cpu']).default('cuda'))
    .addOption(
      new Option('--dtype <name>', 'what they compute in')
        .choices(['bfloat16', 'float32'])
        .default('bfloat16'),
    )
    .optionsGroup('Training:')
    .option('--steps <n>', 'optimiser steps (default: 256)', atLeast(1))
    .option('--checkpoints <steps>', 'the candidates (default: after a quarter, a half and all)', listOf(1))
    .option(
      '--checkpoint-interval <n>',
      'steps between the checkpoints that a crash resumes from',
      atLeast(1),
      64,
    )
    .option('--learning-rate <rate>', "AdamW's constant rate", positiveNumber, 5e-6)
    .option(
      '--beta <weight>',
      'of the KL penalty against the baseline',
      numberThat((value) => value >= 0, 'a number of at least 0'),
      0.1,
    )
    .option('--lora-rank <n>', 'of the adapter; alpha is twice that', atLeast(1), 16)
    .option('--generations <n>', 'rollouts of each task', atLeast(2), 8)
    .option('--tasks-per-step <n>', 'groups of rollouts in a step', atLeast(1), 1)
    .option('--train-tasks <n>', 'tasks to train on, in turn', atLeast(1), 256)
    .option('--seed <n>', 'of the tasks and of training', atLeast(0), 20261020)
    .optionsGroup('Sampling:')
    .option('--temperature <t>', 'in training and evaluation', positiveNumber, 0.8)
    .option('--max-tokens <n>', "for an episode, the tools' results included", atLeast(1), 768)
    .option('--math-max-tokens <n>', 'for a math answer', atLeast(1), 768)
    .option('--no-thinking', 'set enable_thinking to false in the chat template')
    .optionsGroup('Evaluation and selection:')
    .option('--dev-tasks <n>', 'agent tasks on DEV', atLeast(2), 64)
    .option('--test-tasks <n>', 'agent tasks on TEST', atLeast(2), 128)
    .option('--math-dev-problems <n>', 'use only the first of --math-dev', atLeast(2))
    .option('--math-test-problems <n>', 'use only the first of --mgsm', atLeast(2))
    .option('--dev-seeds <seeds>', 'each DEV item is sampled once for each', listOf(0), [1, 2])
    .option('--test-seeds <seeds>', 'each TEST item is sampled once for each', listOf(0), [3, 4, 5])
    .option('--eval-batch-size <n>', 'items that are evaluated together', atLeast(1), 64)
    .option(
      '--math-margin <share>',
      "how far a candidate's DEV math score may fall below the baseline's",
      fraction,
      0.02,
    )
    .action(lazily(async () => (await import('./prepare.js')).prepare));
}

function addRun(experiment: Command): void {
  experiment
    .command('run')
    .description('run a prepared experiment, and print its status')
    .requiredOption('--plan <file>', 'its experiment-plan.json')
    .option('--gym-python <path>', GYM_PYTHON)
    .addOption(
      new Option('--gym <front>', "NeMo Gym, or the standard library's server")
        .choices(['nemo', 'plain'])
        .default('nemo'),
    )
    .option('--python <path>', TRAINER_PYTHON)
    .option('--resume', 'go on with an experiment that has started, or re-attach to it')
    .option('--qualification-only', 'pause once resume qualification has passed')
    .option('--detach', 'return once the run has started')
    .addOption(
      new Option(
        '--fresh',
        'start again with the whole budget; the old run and its looks at TEST stay in the ledger',
      ).conflicts('resume'),
    )
    .option('--rewind <step>', 'with --resume: discard the interim checkpoints after this step', atLeast(0))
    .option('--json', ALWAYS_JSON)
    .action(lazily(async () => (await import('./run.js')).run));
}

export function addExperimentCommands(program: Command): void {
  const experiment = program
    .command('experiment')
    .description('LoRA reinforcement learning, chosen on DEV and tested once');
  addPrepare(experiment);
  addRun(experiment);
  experiment
    .command('stage', { hidden: true })
    .argument('<name>')
    .action(lazily(async () => (await import('./stage.js')).stage));

  program
    .command('setup')
    .description('make the Python environments that experiments need')
    .option('--python <path>', "the Python to make the trainer's from, 3.11 or later")
    .option('--gym-python <path>', "the Python to make NeMo Gym's from, 3.12 or later")
    .option('--no-gym', 'leave NeMo Gym out')
    .option('--json', 'print the result as JSON')
    .action(lazily(async () => (await import('../../../cli/setup.js')).setup));
  program
    .command('doctor')
    .description('say what this installation lacks, and how to get it')
    .option('--python <path>', TRAINER_PYTHON)
    .option('--gym-python <path>', GYM_PYTHON)
    .option('--json', 'print the result as JSON')
    .action(lazily(async () => (await import('../../../cli/doctor.js')).doctor));
}
