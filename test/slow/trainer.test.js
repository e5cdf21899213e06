import { cpSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { freePort } from '../../dist/daemon/probe.js';
import { given, run } from '../support/plans.js';

// The libraries' own bytecode spares each stage from compiling them.
const ENV = { OMP_NUM_THREADS: '1', HF_HUB_OFFLINE: '1', GLOO_SOCKET_IFNAME: 'lo', PYTHONPYCACHEPREFIX: '' };

function training(t, how, later = {}) {
  const train = { run: `exec python -B src/start.py ${how}`, keep: ['kept'], outputs: ['model'] };
  const box = given(t, { inputs: ['src'], env: ENV, stages: { train, ...later } });
  cpSync(join(import.meta.dirname, 'trainer'), box.path('src'), { recursive: true });
  return box;
}

const losses = (box) =>
  box
    .events('stage.metric')
    .flatMap(({ data }) => (data.values.loss === undefined ? [] : [[data.step, data.values.loss]]));

test('a Trainer killed in mid-save resumes from the ledger, and ends as it does outside tritium', async (t) => {
  const box = training(t, 'alone');

  t.like(await run(box), { status: 1 });
  t.is(box.read('kept/checkpoint-6/model.safetensors'), 'torn');
  t.like(box.status().stages[0], { checkpoints: [2, 4] });
  t.like(await box.json('verify'), { ok: true });
  t.like(await run(box), { status: 0 });

  const weights = (folder) => readFileSync(box.path(folder, 'model.safetensors'));
  t.true(weights('model').equals(weights('plain-model')));
  const plain = JSON.parse(box.read('plain/checkpoint-10/trainer_state.json')).log_history.filter(
    ({ loss }) => loss,
  );
  t.deepEqual(
    losses(box),
    [...plain.slice(0, 6), ...plain.slice(4)].map(({ step, loss }) => [step, loss]),
  );
  t.deepEqual(readdirSync(box.path('kept')), readdirSync(box.path('plain')));
  t.like(box.status().stages[0], { checkpoints: [2, 10], progress: { done: 10, total: 10 } });
  t.like(await box.json('verify'), { ok: true, runs: [{ pruned: { checkpoints: 3 } }] });
});

test('of two ranks only the first reports, a later stage finds their checkpoint, and mistakes are refused', async (t) => {
  const next = { run: 'python -B src/start.py mistaken > found', keep: ['kept'] };
  const box = training(t, `two_ranks ${await freePort()}`, { next });

  t.like(await run(box), { status: 2 });

  t.deepEqual(
    losses(box).map(([step]) => step),
    [1, 2, 3, 4, 5, 6, 7, 8, 9, 10],
  );
  const generators = ({ data }) => data.files.filter(({ path }) => path.includes('rng_state')).length;
  t.deepEqual(box.events('checkpoint.saved').map(generators), [2, 2, 2, 2, 2]);
  t.is(box.lines('found')[0], box.path('kept/checkpoint-10'));
  const [unkept, damaged] = box.events('stage.refusal').map(({ data }) => `${data.kind}: ${data.message}`);
  t.regex(unkept, /^input: .* not-kept, which the stage does not keep/);
  t.regex(damaged, /^altered: .* kept\/checkpoint-10\/optimizer.pt is damaged/);
});
