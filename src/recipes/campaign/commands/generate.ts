import { printResult, type JsonFlag } from '../../../cli/shared/output.js';
import { printable } from '../../../views/format.js';
import { createNativeEngine } from '../engine/native.js';
import { generateText, type GenerationRequest } from '../generation/generate.js';
import { readSubject, tokenizerFolderOf, tokenizerOf } from '../subject.js';
import { downloadProgress, withProgress } from './progress.js';

interface GenerateOptions extends GenerationRequest, JsonFlag {
  readonly tokenizer?: string;
}

function show(text: string): void {
  process.stdout.write(process.stdout.isTTY ? printable(text) : text);
}

export async function generate(model: string, options: GenerateOptions): Promise<void> {
  const subject = await withProgress(readSubject(model, downloadProgress));
  const folder = await withProgress(tokenizerFolderOf(subject, options.tokenizer, downloadProgress));
  const writer = { model: subject.model, tokenizer: tokenizerOf(subject, folder) };
  const result = await generateText(createNativeEngine(), writer, options, options.json ? undefined : show);
  printResult(options, result, () => '');
  if (result.stopped_by === 'context')
    console.error("the text stops here because the model's context is full");
}
