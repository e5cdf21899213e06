// Tunes SmolLM2-135M through an editable install. It needs the hub, and a `python` with torch and transformers.
import { cpSync, mkdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { locateModel } from '../../../dist/recipes/campaign/model/hub.js';
import { sha256, stopped } from '../../support/plans.js';
import { Sandbox, until } from '../../support/sandbox.js';
import { installEditable, makeEnvironment, succeed } from './python.js';
import { git, saveByRename } from './support.js';

const PATIENCE_MS = 300_000;
const STAGES = {
  train: { run: 'python -m tuner.train', outputs: ['layer.safetensors'] },
  score: { run: 'python -m tuner.score > score.txt', outputs: ['score.txt'] },
};

async function project(t, forbid) {
  const box = new Sandbox(t, { forbid });
  cpSync(join(import.meta.dirname, 'fine-tune'), box.work, { recursive: true });
  box.write(
    'data/train.txt',
    'Call me Ishmael.\nSome years ago, never mind how long.\nI would sail about.\n',
  );
  box.write('plan.yaml', { inputs: ['src/', 'data/'], stages: STAGES });
  box.write('.gitignore', '.venv\n*.egg-info\n__pycache__\n');
  const model = await locateModel('HuggingFaceTB/SmolLM2-135M', () => {});
  Object.assign(box.env, { MODEL: model, OMP_NUM_THREADS: '1', HF_HUB_OFFLINE: '1' });
  await makeEnvironment(box, '.venv');
  await installEditable(box, '.');
  return box;
}

function results(box, folder) {
  return ['layer.safetensors', 'score.txt'].map((name) => sha256(readFileSync(box.path(folder, name))));
}

let undisturbed;

test.before(async (t) => {
  const box = { teardown: (remove) => (t.context.remove = remove) };
  const plain = await project(box, []);
  for (const { run } of Object.values(STAGES)) await succeed(plain, 'sh', '-c', run);
  undisturbed = results(plain, '.');
  await t.context.remove();
});

for (const forbid of [[], ['namespaces']]) {
  const how = forbid.length > 0 ? 'without' : 'with';
  test.serial(
    `a fine-tune outlives its sources ${how} namespaces, and its checkout repeats it`,
    async (t) => {
      const box = await project(t, forbid);
      git(box, 'init', '--initial-branch', 'main');
      git(box, 'add', '.');
      git(box, 'commit', '-m', 'first');
      git(box, 'switch', '-c', 'other');
      box.write('src/tuner/steady.py', 'RATE = 5e-3\n');
      git(box, 'commit', '-am', 'another rate');
      git(box, 'switch', 'main');
      const gates = join(box.root, 'gates');
      mkdirSync(gates);

      const start = box.start(['run', 'plan.yaml', '--as', 'tune', '--detach'], { env: { GATES: gates } });
      t.like(await start.done, { status: 0 });
      const disturbances = [
        () => saveByRename(box, 'src/tuner/warm_up.py', 'RATE = 5e-4\n'),
        () => git(box, 'switch', 'other'),
        () => rmSync(box.path('src'), { recursive: true }),
      ];
      for (const [step, disturb] of disturbances.entries()) {
        const hasFailed = () => box.status('tune').failure;
        await until(() => box.exists(`../gates/before-${step}`) || hasFailed(), `step ${step}`, PATIENCE_MS);
        disturb();
        box.write(`../gates/go-${step}`, '');
      }
      t.like(await stopped(box, 'tune'), { state: 'completed' });
      t.deepEqual(results(box, 'runs/tune'), undisturbed);
      t.like(await box.json('verify'), { ok: true });
      t.deepEqual(
        box.events('launch.started').map(({ data }) => [data.reads, data.isolation.method === 'namespaces']),
        Object.keys(STAGES).map(() => ['copies', how === 'with']),
      );
      t.false(box.exists('runs/tune/.tritium/pycache'), 'no library was compiled again');

      // The install still leads to the project, whose sources are now gone, or those of the other branch.
      if (how === 'with') git(box, 'restore', 'src');
      rmSync(box.path('runs'), { recursive: true });
      await box.json('checkout', 'tune', '--output', '../again');
      // In place without namespaces, the libraries would be compiled once more, which takes long.
      const flags = how === 'with' ? [] : ['--as', 'twin'];
      await box.json('run', '../again/plan.yaml', ...flags);
      t.deepEqual(results(box, how === 'with' ? '../again' : '../again/runs/twin'), undisturbed);
    },
  );
}
