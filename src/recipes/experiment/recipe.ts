/** The preregistered LoRA experiment. */
import { resolve } from 'node:path';
import type { Recipe } from '../recipe.js';

export const experiment: Recipe = {
  name: 'experiment',
  commands: [
    {
      path: 'experiment',
      description: 'LoRA reinforcement learning, chosen on DEV and tested once',
      examples: ['experiment run --plan exp/experiment-plan.json'],
    },
    {
      path: 'experiment prepare',
      description: 'freeze the schedule, the data, the selection rule and the sources in a new folder',
      load: () => import('./commands/prepare.js'),
    },
    {
      path: 'experiment run',
      description: 'run a prepared experiment, and print its status',
      load: () => import('./commands/run.js'),
    },
    { path: 'experiment stage', load: () => import('./commands/stage.js') },
    {
      path: 'audit merge',
      description: 'check that a saved model is its base with a LoRA adapter merged in, and nothing else',
      load: () => import('./commands/audit-merge.js'),
    },
  ],
  rules: async () => (await import('./rules/index.js')).experimentRules,
  startArguments: ({ folder, source }, { pathArgument }, fresh) =>
    `experiment run --plan ${pathArgument(resolve(folder, source))} ${fresh ? '--fresh' : '--resume'}`,
  resumeHint: 'repeat any --gym or --python',
  refuseAsPlan: (path, text) =>
    text.includes('"format": "tritium-experiment.')
      ? `${path} is an experiment's; run it with \`tritium experiment run --plan ${path}\``
      : undefined,
  view: async () => (await import('./view.js')).experimentView,
  dependencies: async () => (await import('./python/dependencies.js')).experimentDependencies,
};
