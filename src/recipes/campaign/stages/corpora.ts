import { TritiumError } from '../../../errors.js';
import { campaignCorpus } from '../corpus.js';
import type { Model } from '../model/model.js';
import type { CorpusKey } from '../paths.js';
import type { Windows } from '../windows.js';
import type { CampaignWorker } from './launch.js';

/** A text is tokenised anew by each stage, so its tokens are held to what `prepare` found. */
export async function preparedCorpus(worker: CampaignWorker, model: Model, key: CorpusKey): Promise<Windows> {
  const windows = await campaignCorpus(model, worker.params, key);
  if (`blake3:${windows.digest()}` === worker.resultOf('prepare', 'prepared').digests[key]) return windows;
  throw new TritiumError(
    'altered',
    `${key} ${worker.params[key] ?? ''} gives other tokens than when the campaign began; restore it, or start again with --fresh`,
  );
}
