// An ESLint rule that holds each part of src/ to the list of parts that it may import.
import { dirname, join, relative } from 'node:path';

const SOURCE = join(import.meta.dirname, '../src');
const PURE = ['errors', 'events', 'proofs', 'projections'];
const BASE = [...PURE, 'platform', 'formats'];
const READERS = [...BASE, 'ledger', 'store', 'sources', 'evidence', 'protocol', 'plan'];

/**
 * A part is a folder or a file, and `*` stands for the name of one recipe or executor. The longest match counts.
 * A part may import itself and what it lists. `type X` allows only X's types.
 */
const ALLOWED = {
  errors: [],
  events: ['errors'],
  proofs: ['errors', 'events'],
  'proofs/blake3': ['platform/address-space'],
  projections: ['errors', 'type events', 'proofs'],
  scheduler: [
    ...PURE,
    'type recipes/recipe',
    'formats/shell',
    'plan/shell',
    'plan/inputs',
    'plan/variants/overrides',
    'type executors/executor',
  ],
  platform: ['errors', 'type events', 'projections'],
  formats: ['errors', 'type events', 'platform'],
  models: ['errors', 'platform', 'formats'],
  store: [...BASE, 'evidence/secret-files'],
  sources: [...READERS],
  curves: [...BASE, 'protocol/params'],
  environment: ['errors', 'type events', 'plan/shell'],
  ledger: [...BASE, 'store', 'type recipes/recipe'],
  plan: [...BASE, 'executors/index', 'type executors/executor'],
  protocol: [...BASE, 'plan', 'type ledger', 'type evidence', 'type recipes/recipe'],
  evidence: [...READERS, 'executors/index', 'type recipes/recipe'],
  executors: [...READERS, 'scheduler'],
  'executors/index': [...BASE, 'executors'],
  'executors/*/': [...READERS, 'scheduler', 'executors/executor', 'executors/guard'],
  daemon: [
    ...READERS,
    'scheduler',
    'curves',
    'environment/probe',
    'executors/index',
    'executors/executor',
    'executors/guard',
    'type recipes/recipe',
  ],
  'daemon/main': [...BASE, 'daemon', 'protocol', 'recipes/index', 'executors/index'],
  client: [...READERS, 'executors/guard', 'recipes/index'],
  audit: [...READERS, 'scheduler', 'type client', 'recipes/index', 'type recipes/recipe'],
  views: [...READERS, 'audit', 'ui/api', 'recipes/index', 'type recipes/recipe'],
  ui: [...READERS, 'client', 'audit', 'views', 'recipes/index', 'type recipes/recipe'],
  cli: [...READERS, 'client', 'audit', 'views', 'recipes/index', 'type recipes/recipe'],
  'cli/commands/ui': [...BASE, 'views', 'cli', 'ui'],
  'cli/commands/recover': [...READERS, 'client', 'views', 'cli', 'daemon/main'],
  'recipes/recipe': ['events', 'projections', 'audit', 'views', 'cli/shared'].map((part) => `type ${part}`),
  'recipes/index': ['recipes/*/recipe', 'type recipes/recipe'],
  'recipes/stage-worker': BASE,
  'recipes/*/': [
    ...READERS,
    'client',
    'audit',
    'views',
    'cli/shared',
    'scheduler',
    'executors/index',
    'models',
    'recipes/recipe',
    'recipes/stage-worker',
  ],
  'recipes/*/rules': [...PURE, 'type recipes/recipe'],
  index: [...READERS, 'client', 'audit'],
};

/** Returns the start of `path` that `part` matches, if any. */
function match(part, path) {
  return new RegExp(`^${part.replace('*', '[^/]+')}${part.endsWith('/') ? '' : '(/|$)'}`).exec(path)?.[0];
}

const modulePath = (file) => relative(SOURCE, file).replace(/\.[jt]s$/, '');

export default {
  create(context) {
    const from = modulePath(context.filename);
    const [part] = Object.keys(ALLOWED)
      .filter((each) => match(each, from))
      .sort((left, right) => right.length - left.length);
    const check = (node) => {
      const specifier = node.source?.value;
      if (!specifier?.startsWith('.')) return;
      const to = modulePath(join(dirname(context.filename), specifier));
      const isType = node.importKind === 'type' || node.exportKind === 'type';
      const allows = (entry) => match(isType ? entry.replace('type ', '') : entry, to);
      if (part && (match(part, to) === match(part, from) || ALLOWED[part].some(allows))) return;
      context.report({
        node,
        message: `${part ?? from} may not import ${to}; see scripts/allowed-imports.js`,
      });
    };
    return {
      ImportDeclaration: check,
      ImportExpression: check,
      ExportNamedDeclaration: check,
      ExportAllDeclaration: check,
    };
  },
};
