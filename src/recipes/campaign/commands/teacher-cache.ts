import type { Command } from 'commander';
import { ALWAYS_JSON, wholeNumberIn } from '../../../cli/shared/io.js';
import type { TeacherCacheRequest } from '../data/teacher-cache.js';
import { prettyJson } from '../rules/report/json-text.js';
import { onChosenEngine, oneCorpus, seed, TEXT_FIELD, withEngineFlags, type EngineFlags } from './flags.js';
import { warnSkipped, windowProgress, withProgress } from './output.js';

async function teacherCache(options: TeacherCacheRequest & EngineFlags): Promise<void> {
  const { makeTeacherCache } = await import('../data/teacher-cache.js');
  const making = onChosenEngine(options, (engine) =>
    makeTeacherCache(engine, { ...options, onSkipped: warnSkipped }, windowProgress('teacher cache')),
  );
  console.log(prettyJson(await withProgress(making)));
}

export const examples = [
  'campaign teacher-cache --model-dir model --corpus train.txt \\\n--seq-len 512 --sparse --output teacher.ttpr',
];

export function define(command: Command): void {
  withEngineFlags(command)
    .requiredOption('--model-dir <dir>', 'a Hugging Face model folder')
    .requiredOption(
      '--corpus <file>',
      'JSON token ids; a text, JSONL, CSV or Parquet file; or a folder of those',
      oneCorpus,
    )
    .requiredOption('--seq-len <n>', 'tokens in a window', wholeNumberIn(1))
    .requiredOption('--output <file>', 'the cache to write; repeat the command to resume')
    .option('--sparse', 'keep an unbiased sample of each distribution, in 992 bytes a token')
    .option('--seed <n>', 'the seed for those samples (default: 0)', seed)
    .option('--text-field <name>', TEXT_FIELD)
    .option('--json', ALWAYS_JSON)
    .action(teacherCache);
}
