import type { RecipeProjection } from '../../../projections/recipes.js';
import { STATUS_FILE } from './layout.js';
import { experimentStatus } from './status.js';
import { validateExperiment } from './validate.js';

export const experimentProjection: RecipeProjection = {
  reportPath: () => STATUS_FILE,
  report: (history) => [`${JSON.stringify(experimentStatus(history), null, 2)}\n`],
  validate: validateExperiment,
};
