import type { RecipeRules } from '../../recipe.js';
import { MANIFEST_FILE, STEP_FILE } from './files.js';
import type { CampaignParams } from './params.js';
import { CAMPAIGN_RECORDS } from './records.js';
import { campaignReport } from './report/report.js';
import { validateCampaign } from './validate/validate.js';

export const campaignRules: RecipeRules = {
  records: CAMPAIGN_RECORDS,
  report: { path: (plan) => (plan.params as CampaignParams).report, render: campaignReport },
  validate: validateCampaign,
  // The native engine starts no Python.
  python: (plan) =>
    (plan.params as CampaignParams).engine && {
      variable: 'TRITIUM_ENGINE_PYTHON',
      environment: 'engine',
    },
  caches: (plan) => [(plan.params as CampaignParams).teacher_cache ?? []].flat(),
  recovery: {
    entries: /checkpoints-\w{6}$/,
    originalsOf: (path, recorded) =>
      path === MANIFEST_FILE ? [...recorded].filter((each) => STEP_FILE.test(each)) : [],
  },
};
