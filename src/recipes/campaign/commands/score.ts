import { prettyJson } from '../rules/json-text.js';
import { scoreModel, type ScoreRequest } from '../score-model.js';
import { onChosenEngine, type EngineFlags } from './engine-flags.js';
import { sayLeftOut } from './left-out.js';
import { downloadProgress, windowProgress, withProgress } from './progress.js';

export async function score(
  subject: string,
  options: Omit<ScoreRequest, 'subject'> & EngineFlags,
): Promise<void> {
  const observer = { onDownload: downloadProgress, onScored: windowProgress('score'), onLeftOut: sayLeftOut };
  const result = await onChosenEngine(options, (engine) =>
    withProgress(scoreModel(engine, { ...options, subject }, observer)),
  );
  if (result.dropped_tokens > 0)
    console.error(`the last ${result.dropped_tokens} tokens fill no window, and were not scored`);
  console.log(prettyJson(result));
}
