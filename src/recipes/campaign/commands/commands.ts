/** Declares `distill` and `campaign …`. Each verb is loaded only when it is used. */
import { InvalidArgumentError, Option, type Command } from 'commander';
import { lazily, positiveNumber, wholeNumber, wholeNumberIn } from '../../../cli/shared/arguments.js';
import { LADDER_DEFAULTS as USUAL, TEACHERS } from '../distill/defaults.js';
import { withEngineFlags } from './engine-options.js';
import { addModelCommands } from './model-commands.js';

function seed(written: string): string {
  if (/^\d+$/.test(written) && BigInt(written) < 2n ** 64n) return String(BigInt(written));
  throw new InvalidArgumentError('Give a whole number from 0 to 18446744073709551615.');
}

const planes = wholeNumberIn(1, 3);
const TEXT_FIELD = 'the key that holds the text of each JSONL line (default: text)';
const ALWAYS_JSON = 'print JSON, as it does anyway';

function withRunFlags(command: Command): Command {
  return command
    .option('--detach', 'return once the run has started')
    .option('--fresh', 'start again in the same folder; the old run stays in the ledger')
    .option('--rewind <step>', 'discard the checkpoints after this step, on the record', wholeNumber);
}

function addDistill(program: Command): void {
  const distill = program
    .command('distill')
    .description('distil a model into ternary planes on a text; repeat the command to resume')
    .argument('<model>', 'a Hugging Face model folder or hub name')
    .requiredOption('--text <path>', 'what to train on: a text, a JSONL file or a folder of those')
    .option('--text-field <name>', TEXT_FIELD)
    .option(
      '--output <dir>',
      'where the campaign goes; the artifact is DIR/model.gguf (default: NAME-ternary)',
    )
    .option('--bits <n>', `the most bits a weight, scales included (default: ${USUAL.bits})`, positiveNumber)
    .option('--steps <n>', `training steps (default: ${USUAL.steps})`, wholeNumberIn(1))
    .option('--seq-len <n>', `tokens in a window (default: ${USUAL.seqLen}, or what fits)`, wholeNumberIn(2))
    .option('--windows-per-step <n>', 'windows in a step (default: 1)', wholeNumberIn(1))
    .option('--lr <rate>', `AdamW's peak learning rate (default: ${USUAL.lr})`, positiveNumber)
    .addOption(
      new Option(
        '--teacher <kind>',
        `a sparse or dense cache of its logits, or the live model (default: ${USUAL.teacher})`,
      ).choices(TEACHERS),
    )
    .option('--seed <n>', 'what chooses, orders and samples the windows (default: 0)', seed)
    .addOption(
      new Option('--quantiser <kind>', "absmean is upstream's method, with defaults of its own").choices([
        'ladder',
        'absmean',
      ]),
    )
    .option('--planes <n>', 'use absmean, with 1 to 3 ternary planes for each matrix', planes)
    .option('--held-out <path>', 'the text to score on (default: the end of --text)')
    .option(
      '--held-out-tokens <n>',
      `how much of it to score (default: ${USUAL.heldOutTokens})`,
      wholeNumberIn(1),
    )
    .option(
      '--checkpoint-every <n>',
      'steps between checkpoints (default: a quarter, at most 100)',
      wholeNumberIn(1),
    )
    .option('--budget <duration>', 'a limit on the running time of all attempts together, such as 2h');
  withRunFlags(withEngineFlags(distill))
    .option('--json', 'print JSON')
    .action(lazily(async () => (await import('./distill.js')).distill));
}

export function addCampaignCommands(program: Command): void {
  addDistill(program);
  const campaign = program.command('campaign').description('the parts of a ternary distillation, one by one');

  withEngineFlags(campaign.command('teacher-cache'))
    .description("write a model's next-token probabilities for each window of a corpus")
    .requiredOption('--model-dir <dir>', 'a Hugging Face model folder')
    .requiredOption('--corpus <file>', 'JSON token ids, a .txt, .md or .jsonl file, or a folder of text')
    .requiredOption('--seq-len <n>', 'tokens in a window', wholeNumberIn(1))
    .requiredOption('--output <file>', 'the cache to write; repeat the command to resume')
    .option('--sparse', 'keep an unbiased sample of each distribution, in 992 bytes a token')
    .option('--seed <n>', 'what places those samples (default: 0)', seed)
    .option('--text-field <name>', TEXT_FIELD)
    .option('--json', ALWAYS_JSON)
    .action(lazily(async () => (await import('./teacher-cache.js')).teacherCache));

  const run = campaign
    .command('run')
    .description('start, resume or re-attach to a campaign, and print its report')
    .requiredOption('--config <file>', "the campaign's JSON config");
  withRunFlags(run)
    .option('--budget-carry <file>', "start from a predecessor's spend and deadline (see `tritium carry`)")
    .option('--carry-key <key>', 'the verifier key that must have signed that carry')
    .option('--json', ALWAYS_JSON)
    .action(lazily(async () => (await import('./run.js')).run));

  campaign
    .command('report')
    .description("write a campaign's report again from the ledger, and print it")
    .requiredOption('--config <file>', "the campaign's JSON config")
    .option('--json', ALWAYS_JSON)
    .action(lazily(async () => (await import('./report.js')).report));

  withEngineFlags(campaign.command('score'))
    .description('print the perplexity of a model, its naive quantisation or an artifact')
    .argument('<model>', 'a model folder, a hub name or an artifact')
    .requiredOption('--corpus <file>', 'JSON token ids; a .txt, .md or .jsonl file; or a folder of those')
    .option('--text-field <name>', TEXT_FIELD)
    .requiredOption('--seq-len <n>', 'tokens in a window', wholeNumberIn(2))
    .option('--naive <planes>', 'quantise the model to this many planes first, with no training', planes)
    .option('--key <name>', 'the list to use when the corpus is a JSON object (default: train_ids)')
    .option('--tokenizer <model>', "read the corpus as text, with this model's tokenizer")
    .option('--json', ALWAYS_JSON)
    .action(lazily(async () => (await import('./score.js')).score));

  addModelCommands(program, campaign);

  campaign
    .command('stage', { hidden: true })
    .argument('<name>')
    .action(lazily(async () => (await import('./stage.js')).stage));
}
