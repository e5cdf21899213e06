import type { RecipeProjection } from '../../../projections/recipes.js';
import type { CampaignParams } from './params.js';
import { campaignReport } from './report.js';
import { validateCampaign } from './validate.js';

export const campaignProjection: RecipeProjection = {
  reportPath: (plan) => (plan.params as CampaignParams).report,
  report: campaignReport,
  validate: validateCampaign,
  caches: (plan) => [(plan.params as CampaignParams).teacher_cache ?? []].flat(),
};
