/** One launch of a campaign's stage: the shared stage worker, with an engine. */
import { TritiumError } from '../../../errors.js';
import { StageWorker, type StageLink } from '../../stage-worker.js';
import { campaignCorpus } from '../corpus.js';
import type { Windows } from '../data/windows.js';
import type { Engine } from '../engine/engine.js';
import type { Model } from '../model/model.js';
import { inputPath, withPathsResolved, type CorpusKey } from '../paths.js';
import { campaignParams, type CampaignParams } from '../rules/params.js';
import { CAMPAIGN_RECORDS } from '../rules/records.js';

export class CampaignWorker extends StageWorker<CampaignParams, typeof CAMPAIGN_RECORDS> {
  constructor(
    readonly engine: Engine,
    link: StageLink,
  ) {
    super(link, {
      parseParams: (params) => withPathsResolved(campaignParams.parse(params)),
      records: CAMPAIGN_RECORDS,
      syncRecords: false,
      restartRemedy: 'start again with --fresh',
    });
  }

  /** Returns the digest under which the daemon froze one of the plan's paths, or a file inside it. */
  frozenDigest(key: CorpusKey | 'model_dir', name?: string): string | undefined {
    const wanted = inputPath(this.resume.params as CampaignParams, key, name);
    return this.resume.inputs.find((input) => input.path === wanted)?.digest;
  }
}

/** A text is tokenised anew by each stage, so its tokens are held to what `prepare` found. */
export async function preparedCorpus(worker: CampaignWorker, model: Model, key: CorpusKey): Promise<Windows> {
  const windows = await campaignCorpus(model, worker.params, key);
  if (`blake3:${windows.digest()}` === worker.resultOf('prepare', 'prepared').digests[key]) return windows;
  throw new TritiumError(
    'altered',
    `${key} ${worker.params[key] ?? ''} gives other tokens than when the campaign began; restore it, or start again with --fresh`,
  );
}
