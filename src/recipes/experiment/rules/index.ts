import type { RecipeRules } from '../../recipe.js';
import { STATUS_FILE } from './layout.js';
import { EXPERIMENT_RECORDS } from './records.js';
import { experimentStatus } from './status.js';
import { validateExperiment } from './validate.js';

export const experimentRules: RecipeRules = {
  records: EXPERIMENT_RECORDS,
  pauseRecord: 'pause',
  report: {
    path: () => STATUS_FILE,
    render: (history) => [`${JSON.stringify(experimentStatus(history), null, 2)}\n`],
  },
  validate: validateExperiment,
  python: () => ({ variable: 'TRITIUM_PYTHON', environment: 'trainer' }),
  checksRuntime: true,
};
