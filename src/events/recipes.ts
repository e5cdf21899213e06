import type { z } from 'zod';
import { CAMPAIGN_RECORDS } from '../recipes/campaign/rules/records.js';
import { EXPERIMENT_RECORDS } from '../recipes/experiment/rules/records.js';

/** For each recipe, the schema of each kind of record that its stages may report. */
export const RECIPE_RECORDS: Readonly<Record<string, Readonly<Record<string, z.ZodType>>>> = {
  campaign: CAMPAIGN_RECORDS,
  experiment: EXPERIMENT_RECORDS,
};
