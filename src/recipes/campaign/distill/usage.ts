/** What `distill` says about using its artifact. */
import { join } from 'node:path';
import { shellPath } from '../../../formats/shell.js';
import { windowDifferences } from '../export/gguf-architecture.js';
import { ggufTokenizer } from '../export/gguf-tokenizer.js';
import { readArtifact } from '../formats/artifact/read.js';
import { Tokenizer } from '../model/tokenizer.js';
import { WORKSPACE_PATHS } from './defaults.js';

const PROMPT = "'Once upon a time'";

/** Returns the llama.cpp commands that run a block artifact, and where llama.cpp will differ from the source. */
async function forLlamaCpp(path: string): Promise<{ commands: string[]; differences: string[] }> {
  const artifact = readArtifact(path);
  const tokenizer = artifact.tokenizer && new Tokenizer(artifact.tokenizer);
  const keys = tokenizer && (await ggufTokenizer(tokenizer, artifact.dimensions.vocab));
  const model = `-m ${shellPath(path)}`;
  // llama-cli only chats, which needs a template.
  const run = tokenizer?.chatTemplates.size
    ? `llama-cli ${model}`
    : `llama-completion ${model} -n 128 -p ${PROMPT}`;
  return {
    commands: [run, `llama-server ${model}`],
    differences: [...windowDifferences(artifact.stock?.source ?? artifact), ...(keys?.differences ?? [])],
  };
}

export async function usageText(folder: string, isForLlamaCpp: boolean): Promise<string> {
  const at = (name: string) => shellPath(join(folder, name));
  const artifact = at(WORKSPACE_PATHS.artifact);
  const stock = isForLlamaCpp ? await forLlamaCpp(join(folder, WORKSPACE_PATHS.artifact)) : undefined;
  const commands = [
    ...(stock?.commands ?? []),
    `tritium generate ${artifact} --prompt ${PROMPT}`,
    ...(stock ? [] : [`tritium campaign export ${artifact} --format gguf --output ${at('llama-cpp.gguf')}`]),
    `tritium campaign export ${artifact} --format hf --output ${at('transformers')}`,
  ];
  const warnings = stock?.differences.map((difference) => `warning: ${difference}`) ?? [];
  return ['to use it', ...commands.map((command) => `  ${command}`), ...warnings].join('\n');
}
