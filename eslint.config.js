import js from '@eslint/js';
import globals from 'globals';
import typescript from 'typescript-eslint';

// Each layer may import only from those before it.
const LAYERS = [
  'events',
  'proofs',
  'projections',
  'platform',
  'formats',
  'ledger',
  'plan',
  'daemon',
  'client',
  'audit',
  'campaign',
  'experiment',
  'views',
  'cli',
];
const PURE_LAYERS = ['events', 'proofs', 'projections'];

const noEffects = {
  regex: '^(node:(?!crypto$)|better-sqlite3$|chokidar$|rxjs$|@napi-rs/)',
  message: 'Pure code has no addon, SQLite, files or clock. Hand the effect in.',
};
const eventTypesOnly = {
  regex: '^zod$|/events/(?!errors\\.js$)',
  allowTypeImports: true,
  message: 'Projections import event types only, so that `status` starts without zod.',
};

function importRule(layer, extraPatterns) {
  const later = LAYERS.slice(LAYERS.indexOf(layer) + 1);
  const upward = {
    regex: `^(\\.\\./)+(${later.join('|')})/`,
    message: `src/${layer} may import only from the layers before it.`,
  };
  const patterns = later.length > 0 ? [upward, ...extraPatterns] : extraPatterns;
  return { '@typescript-eslint/no-restricted-imports': ['error', { patterns }] };
}

function pureRules(layer, extraPatterns = []) {
  return {
    ...importRule(layer, [noEffects, ...extraPatterns]),
    'no-restricted-globals': ['error', 'process', 'performance', 'setTimeout', 'setInterval'],
    'no-restricted-properties': [
      'error',
      { object: 'Date', property: 'now' },
      { object: 'Math', property: 'random' },
    ],
  };
}

function layerRules(layer) {
  if (!PURE_LAYERS.includes(layer)) return importRule(layer, []);
  return pureRules(layer, layer === 'projections' ? [eventTypesOnly] : []);
}

export default typescript.config(
  { ignores: ['dist/', 'build/', '.venv/'] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  {
    files: ['src/**/*.ts', 'web/*.js'],
    extends: [typescript.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
    rules: {
      '@typescript-eslint/explicit-module-boundary-types': 'error',
      'no-restricted-globals': [
        'error',
        { name: 'fetch', message: 'It fails under `ulimit -v`. Use platform/http.ts.' },
      ],
      // `return effect()` keeps a long switch to one line a case.
      '@typescript-eslint/no-confusing-void-expression': 'off',
      '@typescript-eslint/restrict-template-expressions': ['error', { allowNumber: true }],
      '@typescript-eslint/switch-exhaustiveness-check': [
        'error',
        { considerDefaultExhaustiveForUnions: true },
      ],
    },
  },
  {
    files: ['web/*.js'],
    languageOptions: { globals: globals.browser },
    rules: {
      // Its types are in JSDoc, which this rule cannot read.
      '@typescript-eslint/explicit-module-boundary-types': 'off',
      'no-restricted-properties': [
        'error',
        ...['innerHTML', 'outerHTML', 'insertAdjacentHTML'].map((property) => ({
          property,
          message: 'Names and logs must stay text. Use textContent.',
        })),
      ],
    },
  },
  LAYERS.map((layer) => ({ files: [`src/${layer}/**/*.ts`], rules: layerRules(layer) })),
  { files: ['src/plan/{decide,decide-*,allowance,jobs,fence}.ts'], rules: pureRules('plan') },
);
