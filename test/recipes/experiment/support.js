/** Prepared experiments on the tiny model. */
import { execFileSync } from 'node:child_process';
import { chmodSync, cpSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { defaultPython } from '../../../dist/recipes/experiment/python/environments.js';

export function fixture(name) {
  return fileURLToPath(new URL(`fixtures/${name}`, import.meta.url));
}

export function script(box, name, text) {
  const path = box.write(name, `#!/bin/sh\n${text}\n`);
  chmodSync(path, 0o755);
  return path;
}

/** Puts a baseline and two files of sums in the sandbox, and returns the command that prepares `exp` from them. */
export function prepareCommand(box, output = 'exp') {
  cpSync(fixture('tiny-agent'), box.path('base'), { recursive: true });
  const sums = (left) => [1, 2, 3, 4, 5, 6].map((right) => [`What is ${left} + ${right}?`, left + right]);
  const lines = (rows) => rows.map((row) => `${row}\n`).join('');
  box.write(
    'dev.jsonl',
    lines(sums(2).map(([question, sum]) => JSON.stringify({ question, answer: `#### ${sum}` }))),
  );
  box.write('test.tsv', lines(sums(3).map((row) => row.join('\t'))));
  const inputs = '--baseline base --tokenizer base --math-dev dev.jsonl --mgsm test.tsv';
  return ['experiment', 'prepare', ...inputs.split(' '), '--output', output];
}

/** Stands in for Python where only `prepare` and the refusals before a run are under test. */
export function standInPython(
  box,
  packages = ['torch', 'transformers', 'trl', 'peft', 'accelerate', 'datasets'],
) {
  const probe = {
    executable: 'python',
    version: [3, 12, 0],
    packages: packages.map((name) => [name, '0.1']),
  };
  const tasks = (split) => [split, [0, 1].map((index) => ({ id: `${split}-${index}` }))];
  const prepared = {
    type: 'prepared',
    chat: { origin: 'tritium', chat_template: 'x', response_template: {}, stop_tokens: ['x'] },
    tasks: Object.fromEntries(['train', 'qualification', 'dev', 'test'].map(tasks)),
  };
  return script(
    box,
    `python-with-${packages.length}`,
    `case $1 in -c) echo '${JSON.stringify(probe)}';; *) echo '${JSON.stringify(prepared)}' >&3;; esac`,
  );
}

/** Unpacks the home and the paused experiment `exp` that 0.1.0 left. scripts/store-experiment.js made the archive. */
export function unpackStoredExperiment(box) {
  const archive = fileURLToPath(new URL('../../stored-formats/experiment/v1.tar.gz', import.meta.url));
  execFileSync('tar', ['-xzf', archive, '-C', box.root]);
  return box;
}

/** The real trainer's Python, except that it reports one fixed runtime, so that a stored experiment resumes anywhere. */
export function portablePython(box) {
  const real = `'${defaultPython('trainer')}'`;
  const wrapped = `exec ${real} -B -P '${fixture('portable_runtime.py')}' "$5"`;
  return script(box, 'python', `[ "$4" = tritium_experiment ] && ${wrapped}\nexec ${real} "$@"`);
}
