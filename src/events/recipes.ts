import type { z } from 'zod';
import { CAMPAIGN_RECORDS } from './campaign/records.js';
import { EXPERIMENT_RECORDS } from './experiment/records.js';

/** For each recipe, the schema of each kind of record that its stages may report. */
export const RECIPE_RECORDS: Readonly<Record<string, Readonly<Record<string, z.ZodType>>>> = {
  campaign: CAMPAIGN_RECORDS,
  experiment: EXPERIMENT_RECORDS,
};
