// Adds an archive to test/stored-formats/experiment/: an experiment that the tritium in FOLDER left paused in training.
//   node scripts/store-experiment.js NAME FOLDER
// It needs the environments that `tritium setup` makes.
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { portablePython, prepareCommand } from '../test/recipes/experiment/support.js';
import { Sandbox, until } from '../test/support/sandbox.js';

const [name, folder] = process.argv.slice(2);
const archive = join(import.meta.dirname, '../test/stored-formats/experiment', `${name}.tar.gz`);
if (!folder || existsSync(archive))
  throw new Error('name a new archive and a built tritium; a stored archive is never made again');

const SCHEDULE =
  `--device cpu --checkpoints 3 --checkpoint-interval 2 --learning-rate 2e-3 --lora-rank 1 --train-tasks 4
  --dev-tasks 2 --test-tasks 2 --math-dev-problems 2 --math-test-problems 2 --dev-seeds 1 --test-seeds 3
  --max-tokens 128 --math-max-tokens 4`.split(/\s+/);
const RUN = 'experiment run --plan exp/experiment-plan.json --gym plain --gym-python python3'.split(' ');

let remove;
const box = new Sandbox({ teardown: (given) => (remove = given) });
const tritium = (...args) =>
  execFileSync(process.execPath, [resolve(folder, 'bin/tritium.js'), ...args], {
    cwd: box.work,
    env: box.env,
  });

/** Replaces text in one of the experiment's files, and returns its digests before and after. */
function rewrite(path, ...replacements) {
  const before = box.read(`exp/${path}`);
  const after = replacements.reduce((text, [from, to]) => text.replaceAll(from, to), before);
  box.write(`exp/${path}`, after);
  return [before, after].map((text) => createHash('sha256').update(text).digest('hex'));
}

/** `prepare` names the baseline by its absolute path, but the archive must work wherever it is unpacked. */
function makeBaselineRelative() {
  const path = [box.path('base'), '../base'];
  const digests = [rewrite('training.json', path), rewrite('evaluation-plan/plan.json', path)];
  rewrite('experiment-plan.sha256', rewrite('experiment-plan.json', ...digests));
}

try {
  box.env.OMP_NUM_THREADS = '1';
  box.env.TRITIUM_PYTHON = portablePython(box);
  tritium(...prepareCommand(box), ...SCHEDULE);
  makeBaselineRelative();
  // The worker halts once it has reported the checkpoint of step 2.
  box.env.NODE_OPTIONS = `--import ${join(import.meta.dirname, '../test/recipes/experiment/fixtures/hold-stage.js')}`;
  box.env.HOLD = JSON.stringify({ stage: 'train[3]', after: '"type":"checkpoint"' });
  box.env.HOLD_MARK = box.path('held');
  tritium(...RUN, '--detach');
  await until(() => box.exists('held'), 'the first checkpoint', 1_200_000);
  tritium('pause', 'exp');
  tritium('backup', '--output', '../backup');
  mkdirSync(dirname(archive), { recursive: true });
  const tidy = ['--transform=s/^backup/home/', '--owner=0', '--group=0', '--numeric-owner', '--sort=name'];
  const contents = ['--exclude=unsealed', 'backup', 'work/base', 'work/exp'];
  execFileSync('tar', ['-czf', archive, '-C', box.root, ...tidy, ...contents]);
} finally {
  await remove();
}
