import type { CampaignParams } from '../../events/campaign/params.js';
import type { RecipeProjection } from '../recipes.js';
import { campaignReport } from './report.js';
import { validateCampaign } from './validate.js';

export const campaignProjection: RecipeProjection = {
  reportPath: (plan) => (plan.params as CampaignParams).report,
  report: campaignReport,
  validate: validateCampaign,
  caches: (plan) => [(plan.params as CampaignParams).teacher_cache ?? []].flat(),
};
