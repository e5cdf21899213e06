import type { Command } from 'commander';
import {
  numberThat,
  printResult,
  wholeNumber,
  wholeNumberIn,
  type JsonFlag,
} from '../../../cli/shared/io.js';
import { printable } from '../../../views/format.js';
import type { GenerationRequest } from '../inference/generate.js';
import { TOKENIZER } from './flags.js';
import { downloadProgress, withProgress } from './output.js';

interface GenerateOptions extends GenerationRequest, JsonFlag {
  readonly tokenizer?: string;
}

function show(text: string): void {
  process.stdout.write(process.stdout.isTTY ? printable(text) : text);
}

async function generate(model: string, options: GenerateOptions): Promise<void> {
  const { createNativeEngine } = await import('../engine/native.js');
  const { generateText } = await import('../inference/generate.js');
  const { findTokenizerFolder, loadTokenizer, openModel } = await import('../model/open.js');
  const opened = await withProgress(openModel(model, downloadProgress));
  const folder = await withProgress(findTokenizerFolder(opened, options.tokenizer, downloadProgress));
  const writer = { model: opened.model, tokenizer: loadTokenizer(opened, folder) };
  const result = await generateText(createNativeEngine(), writer, options, options.json ? undefined : show);
  printResult(options, result, () => '');
  if (result.stopped_by === 'context')
    console.error("the text stops here because the model's context is full");
}

const temperature = numberThat((value) => value >= 0, 'a number of at least 0, such as 0.8');
const share = numberThat((value) => value > 0 && value <= 1, 'a number above 0 and at most 1, such as 0.9');

export const examples = [
  "generate whale/model.gguf --prompt 'Call me Ishmael.'",
  "generate whale/model.gguf --prompt 'The sea' --top-p 0.9 --seed 1",
];

export function define(command: Command): void {
  command
    .argument('<model>', 'an artifact, a model folder or a hub name')
    .requiredOption('--prompt <text>', 'the text to continue')
    .option('--tokens <n>', 'the maximum number of tokens to write', wholeNumberIn(1), 128)
    .option(
      '--temperature <t>',
      '0 takes the likeliest token (default: 0, or 1 with --top-p or --seed)',
      temperature,
    )
    .option('--top-p <share>', 'draw only from the likeliest tokens that have this share together', share)
    .option('--seed <n>', 'the same seed draws the same text (default: a new one)', wholeNumber)
    .option('--chat', "make the prompt a user's turn, by the model's chat template")
    .option('--chat-template <name>', "the same, by another of the model's templates, such as tool_use")
    .option('--tokenizer <model>', TOKENIZER)
    .option('--json', 'print JSON once the text is complete')
    .action(generate);
}
