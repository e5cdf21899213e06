// A toy recipe, as it would lie in dist/recipes/word-count/. docs/architecture.md walks through it.
import { resolve } from 'node:path';

export const wordCount = {
  name: 'word-count',
  commands: [
    { path: 'count', description: 'count the words of a text', load: () => import('./count.js') },
    { path: 'count-stage', load: () => import('./stage.js') },
  ],
  rules: async () => (await import('./rules.js')).rules,
  startArguments: ({ folder, source }, { pathArgument }) => `count ${pathArgument(resolve(folder, source))}`,
  view: async () => (await import('./view.js')).view,
};
