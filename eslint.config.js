import js from '@eslint/js';
import globals from 'globals';
import typescript from 'typescript-eslint';
import allowedImports from './scripts/allowed-imports.js';

const PURE_CODE = ['src/errors.ts', 'src/{events,proofs,projections,scheduler}/**', 'src/recipes/*/rules/**'];

const noEffects = {
  regex: '^(node:(?!crypto$|util$)|better-sqlite3$|chokidar$|rxjs$|@napi-rs/)',
  message: 'Pure code has no addon, SQLite, files or clock. Hand the effect in.',
};
const noZod = {
  regex: '^zod$',
  allowTypeImports: true,
  message: '`status` loads the projections, and must start without zod.',
};

export default typescript.config(
  { ignores: ['dist/', 'build/', '.venv/'] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  {
    files: ['src/**/*.ts', 'web/**/*.js'],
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
    files: ['web/**/*.js'],
    languageOptions: { globals: globals.browser },
    rules: {
      'no-restricted-globals': 'off',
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
  {
    files: ['src/**/*.ts'],
    plugins: { tritium: { rules: { 'allowed-imports': allowedImports } } },
    rules: { 'tritium/allowed-imports': 'error' },
  },
  {
    files: PURE_CODE,
    rules: {
      '@typescript-eslint/no-restricted-imports': ['error', { patterns: [noEffects] }],
      'no-restricted-globals': ['error', 'process', 'performance', 'setTimeout', 'setInterval', 'fetch'],
      'no-restricted-properties': [
        'error',
        { object: 'Date', property: 'now' },
        { object: 'Math', property: 'random' },
      ],
    },
  },
  {
    files: ['src/projections/**'],
    rules: { '@typescript-eslint/no-restricted-imports': ['error', { patterns: [noEffects, noZod] }] },
  },
);
