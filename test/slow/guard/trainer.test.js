import { cpSync, readdirSync, readFileSync, rmSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { freePort } from '../../../dist/daemon/run/probe.js';
import { Customer } from '../../support/customer.js';
import { inLongForm } from '../../support/long-form.js';
import { given, run } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';

// The libraries' own bytecode spares each stage from compiling them.
const ENV = { OMP_NUM_THREADS: '1', HF_HUB_OFFLINE: '1', GLOO_SOCKET_IFNAME: 'lo', PYTHONPYCACHEPREFIX: '' };

function training(t, how, later = {}) {
  const train = { run: `exec python -B src/start.py ${how}`, keep: ['kept'], outputs: ['model'] };
  const box = given(t, { inputs: ['src'], env: ENV, stages: { train, ...later } });
  cpSync(join(import.meta.dirname, 'trainer'), box.path('src'), { recursive: true });
  return box;
}

const SLOW_START_MS = 300_000;

function stopping(t, command, later = {}) {
  const train = { run: command, keep: ['kept'], outputs: ['kept-models'] };
  const budget = { wall: '1h', grace: '2m' };
  const box = given(t, { budget, inputs: ['src'], env: ENV, stages: { train, ...later } });
  cpSync(join(import.meta.dirname, 'trainer'), box.path('src'), { recursive: true });
  return box;
}

const savedIn = (box, name) =>
  box
    .events('checkpoint.saved')
    .filter(({ data }) => data.files[0].path.startsWith(`kept/${name}/`))
    .map(({ data }) => data.step);

function endsAsIfLeftAlone(t, box, name) {
  const weights = (place) => readFileSync(box.path(`${place}-models`, name, 'model.safetensors'));
  t.true(weights('kept').equals(weights('plain')), name);
}

/** Has the next daemon, and so the next attempt, find only Landlock. */
async function forbidNamespaces(box) {
  await box.killDaemon('SIGTERM');
  box.forbid = ['namespaces'];
}

const isolations = (box) => box.events('launch.started').map(({ data }) => data.isolation.method);

/** The callback's losses. Those of the plain training that a stage runs for comparison are read from its log. */
const losses = (box) =>
  box
    .events('stage.metric')
    .filter(({ data }) => data.offset !== undefined)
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

  const customer = await Customer.of(box, '.');
  const other = box.path('plain/checkpoint-2/model.safetensors');
  const verdict = await customer.checks(t, box.path('model'), { weights: 'model.safetensors', other });
  t.regex(verdict, /is the output model of run [^]*code +src \(blake3:/);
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

/** The step of the checkpoint that each case of stops.py must leave. */
const STOPPED_AT = {
  accumulating: 3,
  'end-of-epoch': 4,
  'saved-then-evaluating': 4,
  evaluating: 6,
  'evaluating-the-best': 6,
  jit: 5,
  'last-step': 10,
  workers: 1,
  warned: 7,
};

test('wherever a signal finds a Trainer, it saves, exits, and resumes to the same weights', async (t) => {
  const box = stopping(t, 'exec python -B src/stops.py every_case');
  const names = Object.keys(STOPPED_AT);

  t.like(await run(box), { status: 1 });

  t.deepEqual(
    box.lines('statuses'),
    names.map((name) => `${name} ${name === 'warned' ? 138 : 143} False`),
  );
  t.deepEqual(Object.fromEntries(names.map((name) => [name, savedIn(box, name).at(-1)])), STOPPED_AT);

  const { status, stderr } = await run(box);

  t.is(status, 0, stderr);
  for (const name of names) endsAsIfLeftAlone(t, box, name);
  t.like(await box.json('verify'), { ok: true });
});

test('a pause has two ranks under torchrun, with workers, save at one step', async (t) => {
  const place = `--nproc-per-node=2 --master-addr=127.0.0.1 --master-port=${await freePort()}`;
  const box = stopping(t, `cd . && torchrun ${place} src/stops.py paused | tee -a train.log`);
  const { id } = await box.json('run', 'plan.yaml', '--detach');
  await until(() => box.lines('starts').length === 2, 'both ranks', SLOW_START_MS);

  t.like(await box.tritium('pause', id), { status: 0 });

  t.like(box.status(), { state: 'paused', stages: [{ checkpoints: [3] }] });
  t.regex(box.read('train.log'), /exiting after the save/, 'tee outlived the ranks');
  await forbidNamespaces(box);
  const { status, stderr } = await run(box);
  t.is(status, 0, stderr);
  endsAsIfLeftAlone(t, box, 'ranks');
  t.deepEqual(isolations(box), ['namespaces', 'landlock']);
});

inLongForm(test)(
  'in a folder of their own, two ranks and their workers run in namespaces, and under Landlock',
  async (t) => {
    const place = `--nproc-per-node=2 --master-addr=127.0.0.1 --master-port=${await freePort()}`;
    const stages = { train: { run: `torchrun ${place} src/loader.py fork` } };
    const box = given(t, { budget: { grace: '2m' }, inputs: ['src'], env: ENV, stages });
    cpSync(join(import.meta.dirname, 'savers'), box.path('src'), { recursive: true });

    for (const ranks of [2, 4]) {
      const { id } = await box.json('run', 'plan.yaml', '--as', 'own', '--detach');
      await until(() => box.lines('runs/own/up').length === ranks, 'both ranks', SLOW_START_MS);
      await box.json('pause', id);
      t.is(box.lines('runs/own/saved').length, ranks);
      await forbidNamespaces(box);
    }

    t.deepEqual(isolations(box), ['namespaces', 'landlock']);
  },
);

inLongForm(test)(
  "a carried run goes on from its newest whole checkpoint, and a stage never from another's",
  async (t) => {
    const stranger = { run: 'python -B src/stops.py stranger', keep: ['kept'], needs: ['between'] };
    const box = stopping(t, 'exec python -B src/stops.py carried', { between: { run: 'true' }, stranger });
    t.like(await run(box), { status: 1 });
    t.like(await box.tritium('carry', box.status().id, '--output', 'carry'), { status: 0 });
    cpSync(box.path('plain'), box.path('kept'), { recursive: true });
    truncateSync(box.path('kept/carried/checkpoint-10/model.safetensors'), 5000);
    box.write('kept/carried/checkpoint-8/checkpoint-is-incomplete.txt', '');
    rmSync(box.path('kept/carried/checkpoint-6/optimizer.pt'));

    const { status, stderr } = await run(box, '--budget-carry', 'carry');

    t.is(status, 0, stderr);
    t.deepEqual(
      [box.read('found'), box.read('found-by-stranger')],
      [box.path('kept/carried/checkpoint-4'), 'None'],
    );
    t.deepEqual(savedIn(box, 'carried'), [2, 4, 6, 8, 10]);
    endsAsIfLeftAlone(t, box, 'carried');
  },
);
