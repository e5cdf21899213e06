import { createNativeEngine } from '../../campaign/engine/native.js';
import { scoreModel, type ScoreRequest } from '../../campaign/score-model.js';
import { prettyJson } from '../../projections/campaign/json-text.js';
import { sayLeftOut } from './left-out.js';
import { downloadProgress, windowProgress, withProgress } from './progress.js';

export async function score(subject: string, options: Omit<ScoreRequest, 'subject'>): Promise<void> {
  const observer = { onDownload: downloadProgress, onScored: windowProgress('score'), onLeftOut: sayLeftOut };
  const result = await withProgress(scoreModel(createNativeEngine(), { ...options, subject }, observer));
  if (result.dropped_tokens > 0)
    console.error(`the last ${result.dropped_tokens} tokens fill no window, and were not scored`);
  console.log(prettyJson(result));
}
