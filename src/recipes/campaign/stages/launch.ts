/** One launch of a campaign's stage: the shared stage worker, with an engine. */
import { StageWorker, type StageLink } from '../../stage-worker.js';
import type { Engine } from '../engine/engine.js';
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
