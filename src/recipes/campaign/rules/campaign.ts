import type { RunHistory } from '../../recipe.js';
import type { CampaignFacts } from './facts.js';
import type { CampaignParams } from './params.js';
import type { CampaignRecord } from './records.js';

/** A campaign that has been prepared, as the report and the validator see it. */
export interface Campaign {
  readonly history: RunHistory;
  readonly params: CampaignParams;
  readonly facts: CampaignFacts;
  readonly prepared: CampaignRecord<'prepared'>;
}
