import type { Command } from 'commander';
import { ALWAYS_JSON, wholeNumberIn } from '../../../cli/shared/io.js';
import type { ScoreRequest } from '../inference/score.js';
import { prettyJson } from '../rules/report/json-text.js';
import { onChosenEngine, oneCorpus, planes, TEXT_FIELD, withEngineFlags, type EngineFlags } from './flags.js';
import { downloadProgress, warnSkipped, windowProgress, withProgress } from './output.js';

async function score(model: string, options: Omit<ScoreRequest, 'model'> & EngineFlags): Promise<void> {
  const { scoreModel } = await import('../inference/score.js');
  const observer = {
    onDownload: downloadProgress,
    onScored: windowProgress('score'),
    onSkipped: warnSkipped,
  };
  const result = await onChosenEngine(options, (engine) =>
    withProgress(scoreModel(engine, { ...options, model }, observer)),
  );
  if (result.dropped_tokens > 0)
    console.error(`the last ${result.dropped_tokens} tokens fill no window, and were not scored`);
  console.log(prettyJson(result));
}

export const examples = [
  'campaign score whale/model.gguf --corpus held-out.txt --seq-len 512',
  'campaign score q4.gguf --against model/ --corpus a.txt --seq-len 512',
  'campaign score model/ --corpus held-out.txt --seq-len 512 --naive 2',
];

export function define(command: Command): void {
  withEngineFlags(command)
    .argument('<model>', 'a model folder, a hub name, an artifact or a stock GGUF')
    .requiredOption(
      '--corpus <file>',
      'JSON token ids; a text, JSONL, CSV or Parquet file; or a folder of those',
      oneCorpus,
    )
    .option('--text-field <name>', TEXT_FIELD)
    .requiredOption('--seq-len <n>', 'tokens in a window', wholeNumberIn(2))
    .option(
      '--against <model>',
      'also give KL divergence and top-1 agreement against this model, usually the source',
    )
    .option('--naive <planes>', 'quantise the model to this many planes first, with no training', planes)
    .option('--key <name>', 'the list to use when the corpus is a JSON object (default: train_ids)')
    .option('--tokenizer <model>', "read the corpus as text, with this model's tokenizer")
    .option('--json', ALWAYS_JSON)
    .action(score);
}
