import type { Submission } from '../events/frozen-plan.js';

type Loader = (sourcePath: string) => Promise<Submission>;

/** How each recipe makes its plan from its config, for `tritium amend`. */
export const RECIPE_LOADERS: Readonly<Record<string, Loader>> = {
  campaign: async (path) => (await import('../recipes/campaign/commands/run.js')).amendedCampaign(path),
};
