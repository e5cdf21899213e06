import type { CampaignParams } from '../../events/campaign/params.js';
import type { CampaignRecord } from '../../events/campaign/records.js';
import type { RunHistory } from '../recipes.js';
import type { CampaignFacts } from './facts.js';

/** A campaign that has been prepared, as the report and the validator see it. */
export interface Campaign {
  readonly history: RunHistory;
  readonly params: CampaignParams;
  readonly facts: CampaignFacts;
  readonly prepared: CampaignRecord<'prepared'>;
}
