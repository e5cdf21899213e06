import { createNativeEngine } from '../../campaign/engine/native.js';
import { scoreModel, type ScoreRequest } from '../../campaign/score-model.js';
import { prettyJson } from '../../projections/campaign/json-text.js';
import { downloadProgress, windowProgress } from './progress.js';

export type ScoreOptions = Omit<ScoreRequest, 'subject'>;

export async function score(subject: string, options: ScoreOptions): Promise<void> {
  const observer = { onDownload: downloadProgress, onScored: windowProgress('score') };
  const result = await scoreModel(createNativeEngine(), { ...options, subject }, observer);
  if (result.dropped_tokens > 0) console.error(`the last ${result.dropped_tokens} tokens fill no window, and were not scored`);
  console.log(prettyJson(result));
}
