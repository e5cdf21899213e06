/** Declares `generate` and `campaign export`: what one does with a finished model. */
import { Option, type Command } from 'commander';
import { lazily, numberThat, wholeNumber } from '../../../cli/shared/arguments.js';

const TOKENIZER =
  "use this model's tokenizer; needed only by an artifact that has none, away from its campaign";

function withExportFlags(command: Command): Command {
  return command
    .addOption(
      new Option('--format <format>', 'for transformers, or for llama.cpp')
        .choices(['hf', 'gguf'])
        .makeOptionMandatory(),
    )
    .requiredOption('--output <path>', 'a folder (hf) or file (gguf) that does not exist yet')
    .option('--tokenizer <model>', TOKENIZER);
}

export function addModelCommands(program: Command, campaign: Command): void {
  withExportFlags(campaign.command('export'))
    .description('write an artifact for transformers or llama.cpp, or an unquantised model as an F16 GGUF')
    .argument('[model]', 'an artifact, a model folder or a hub name')
    .option('--config <file>', "export this campaign's artifact")
    .option('--fresh', 'start a new run for this output; the old one stays in the ledger')
    .option('--json', 'print JSON')
    .action(lazily(async () => (await import('./export.js')).exportModel));

  withExportFlags(campaign.command('export-stage', { hidden: true }))
    .argument('<model>')
    .action(lazily(async () => (await import('../export/stage.js')).runExportStage));

  const count = numberThat(
    (value) => Number.isSafeInteger(value) && value >= 1,
    'a whole number of at least 1',
  );
  const temperature = numberThat((value) => value >= 0, 'a number of at least 0, such as 0.8');
  const share = numberThat((value) => value > 0 && value <= 1, 'a number above 0 and at most 1, such as 0.9');
  program
    .command('generate')
    .description('print the text that a model writes after a prompt')
    .argument('<model>', 'an artifact, a model folder or a hub name')
    .requiredOption('--prompt <text>', 'the text to go on from')
    .option('--tokens <n>', 'the most tokens to write', count, 128)
    .option(
      '--temperature <t>',
      '0 takes the likeliest token (default: 0, or 1 with --top-p or --seed)',
      temperature,
    )
    .option('--top-p <share>', 'draw only from the likeliest tokens that have this share together', share)
    .option('--seed <n>', 'the same seed draws the same text (default: a new one)', wholeNumber)
    .option('--chat', "make the prompt a user's turn, by the model's chat template")
    .option('--tokenizer <model>', TOKENIZER)
    .option('--json', 'print JSON once the text is whole')
    .action(lazily(async () => (await import('./generate.js')).generate));
}
