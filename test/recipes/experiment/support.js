/** Prepared experiments on the tiny model. */
import { execFileSync } from 'node:child_process';
import { chmodSync, cpSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { defaultPython } from '../../../dist/recipes/experiment/python/environments.js';
import { Sandbox, until } from '../../support/sandbox.js';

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

/**
 * Starts a Python that imports the trainer's libraries once, in a sandbox that the test's power cuts do not reach.
 * Returns the shell words that run a script or `-m MODULE` in a fork of it.
 */
export async function preloadedPython(t) {
  const box = new Sandbox(t);
  const [python, program] = [defaultPython('trainer'), fixture('preloaded_python.py')];
  const env = {
    HF_HUB_DISABLE_PROGRESS_BARS: '1',
    HF_HUB_OFFLINE: '1',
    OMP_NUM_THREADS: '1',
    PYTHONHASHSEED: '0',
    PYTHONUNBUFFERED: '1',
    USE_HUB_KERNELS: 'NO',
  };
  box.spawn(python, ['-B', '-P', program, 'serve', box.path('socket')], { env });
  await until(() => box.exists('socket'));
  return `'${python}' -B -P '${program}' run '${box.path('socket')}'`;
}

/** The real trainer's Python, except that a shell command takes the place of `-m tritium_experiment "$5"`. */
export function wrappedPython(box, command) {
  const real = `'${defaultPython('trainer')}'`;
  return script(box, 'python', `[ "$4" = tritium_experiment ] && exec ${command}\nexec ${real} "$@"`);
}

/** The real trainer's Python, except that it reports one fixed runtime, so that a stored experiment resumes anywhere. */
export function portablePython(box, python = `'${defaultPython('trainer')}' -B -P`) {
  return wrappedPython(box, `${python} '${fixture('portable_runtime.py')}' "$5"`);
}
