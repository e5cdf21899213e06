import type { Command } from 'commander';
import { numberThat, wholeNumber } from '../../../cli/shared/arguments.js';
import { printResult, type JsonFlag } from '../../../cli/shared/output.js';
import { printable } from '../../../views/format.js';
import { createNativeEngine } from '../engine/native.js';
import { generateText, type GenerationRequest } from '../inference/generate.js';
import { readSubject, tokenizerFolderOf, tokenizerOf } from '../model/open.js';
import { TOKENIZER } from './flags.js';
import { downloadProgress, withProgress } from './output.js';

interface GenerateOptions extends GenerationRequest, JsonFlag {
  readonly tokenizer?: string;
}

function show(text: string): void {
  process.stdout.write(process.stdout.isTTY ? printable(text) : text);
}

async function generate(model: string, options: GenerateOptions): Promise<void> {
  const subject = await withProgress(readSubject(model, downloadProgress));
  const folder = await withProgress(tokenizerFolderOf(subject, options.tokenizer, downloadProgress));
  const writer = { model: subject.model, tokenizer: tokenizerOf(subject, folder) };
  const result = await generateText(createNativeEngine(), writer, options, options.json ? undefined : show);
  printResult(options, result, () => '');
  if (result.stopped_by === 'context')
    console.error("the text stops here because the model's context is full");
}

const count = numberThat(
  (value) => Number.isSafeInteger(value) && value >= 1,
  'a whole number of at least 1',
);
const temperature = numberThat((value) => value >= 0, 'a number of at least 0, such as 0.8');
const share = numberThat((value) => value > 0 && value <= 1, 'a number above 0 and at most 1, such as 0.9');

export const examples = [
  "generate whale/model.gguf --prompt 'Call me Ishmael.'",
  "generate whale/model.gguf --prompt 'The sea' --top-p 0.9 --seed 1",
];

export function define(command: Command): void {
  command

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
    .action(generate);
}
