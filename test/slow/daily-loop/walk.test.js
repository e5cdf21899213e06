/** A day's work with the commands of the docs, on scripts that know nothing of tritium. */
import { cpSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import test from 'ava';
import { Sandbox, until } from '../../support/sandbox.js';

const PATIENCE_MS = 400_000;
const SCRIPTS = {
  'plain PyTorch with tqdm': (lr) => ['plain.py', '--lr', lr],
  'Lightning with TensorBoard': (lr) => ['lit.py', `--lr=${lr}`],
  'a transformers Trainer': (lr) => ['finetune.py', '--learning_rate', lr],
  Hydra: (lr) => ['configured.py', `optimizer.lr=${lr}`],
};

async function project(t) {
  const box = new Sandbox(t);
  box.env.OMP_NUM_THREADS = '1';
  cpSync(new URL('project', import.meta.url), box.work, { recursive: true });
  t.is((await box.spawn('sh', ['-c', 'git init -q && git add .']).done).status, 0);
  return box;
}

function widen(box, width) {
  box.write('task.py', box.read('task.py').replace(/WIDTH = \d+/, `WIDTH = ${width}`));
}

/** Each look reads the ledger, so they are spaced out. */
const eventually = (probe, what) => until(() => probe() || sleep(500, false), what, PATIENCE_MS);

const lossIn = (box, folder) => JSON.parse(box.read(`${folder}/metrics.json`)).loss;

for (const [kind, script] of Object.entries(SCRIPTS)) {
  test.serial(`${kind}: one line, an edit and two variants give three curves that grow`, async (t) => {
    const box = await project(t);
    const shards = join(box.root, 'shards');
    const deliver = (shard) => writeFileSync(join(shards, String(shard)), '');
    mkdirSync(shards);
    Object.assign(box.env, { SHARDS: shards, READ_SECONDS: '0.03' });
    const rates = ['1e-2', '2e-2', '5e-2'];
    const line = (lr, ...flags) => ['run', '--budget', '1h', ...flags, '--', 'python', ...script(lr)];
    const start = async (lr) => {
      const { status, stdout, stderr } = await box.tritium(...line(lr, '--detach'));
      t.is(status, 0, stderr);
      return stdout.trim();
    };
    const lastStep = async (id) =>
      (await box.json('metrics', id)).metrics.findLast(({ values }) => 'loss' in values)?.step ?? 0;
    const reach = async (ids, step) => {
      for (const id of ids) {
        const isThere = ({ run, data }) => run === id && 'loss' in data.values && data.step >= step;
        await eventually(() => box.events('stage.metric').some(isThere), `step ${step}`);
        const shown = await lastStep(id);
        t.true(step <= shown && shown <= step + 11, `the curve ends at step ${shown}`);
        t.is(box.status(id).state, 'running');
      }
    };

    const ids = [await start(rates[0])];
    widen(box, 16);
    ids.push(await start(rates[1]), await start(rates[2]));
    deliver(0);
    await reach(ids, 9);
    deliver(1);
    await reach(ids, 29);
    deliver(2);
    await eventually(() => box.events('attempt.ended').length === 3, 'the runs');

    const { runs } = await box.json('runs');
    const rateOf = ({ params }) => params.lr ?? params.learning_rate ?? params['optimizer.lr'];
    t.deepEqual(
      ids.map((id) => rateOf(runs.find((run) => run.id === id))),
      rates.map(Number),
    );
    t.deepEqual(
      ids.map((id) => /WIDTH = (\d+)/.exec(box.read(`runs/${box.status(id).name}/task.py`))[1]),
      ['8', '16', '16'],
    );
    t.true(ids.every((id) => box.status(id).stages[0].outputs.length > 0));
    const repeat = await box.tritium(...line(rates[2]));
    t.regex(repeat.stdout + repeat.stderr, /nothing/i);
    t.is(box.events('launch.started').length, 3);
    t.true((await box.json('verify')).ok);
  });
}

test.serial('a sweep of ten with a crash and a hang gives the best of the eight', async (t) => {
  const box = await project(t);
  const sound = ['0.001', '0.003', '0.01', '0.02', '0.03', '0.05', '0.1', '0.2'].map((lr) => ({
    lr,
    batch: '8',
  }));
  const each = [{ lr: '0.01', batch: '4096' }, ...sound].toSpliced(3, 0, { lr: '0.01', batch: '0' });
  const out = 'model-{{lr}}-{{batch}}';
  const run = `python plain.py --lr {{lr}} --batch {{batch}} --out ${out}`;
  box.write('plan.yaml', {
    budget: '1h',
    inputs: ['*.py'],
    stages: {
      train: { each, parallel: 2, optional: true, stall: '45s', run, outputs: [out] },
      choose: { select: { among: 'train', lowest: `${out}/metrics.json#loss` }, outputs: ['best.json'] },
    },
  });

  const { state, stages } = await box.json('run', 'plan.yaml');

  const failed = stages.filter((stage) => stage.state === 'failed');
  const [best] = sound.toSorted((a, b) => lossIn(box, `model-${a.lr}-8`) - lossIn(box, `model-${b.lr}-8`));
  t.is(state, 'completed');
  t.like(failed, [{ name: 'train[0.01,4096]' }, { name: 'train[0.01,0]' }]);
  t.is(failed.length, 2);
  t.regex(failed[0].failure.message, /stall/);
  t.deepEqual(JSON.parse(box.read('best.json')).values, best);
  t.true((await box.json('verify')).ok);
});

test.serial(
  'one command finds the best of ten runs, and its differences and its code come back',
  async (t) => {
    const box = await project(t);
    const train = { run: 'python plain.py --lr {{lr}}', outputs: ['model/'] };
    box.write('plan.yaml', { params: { lr: '0.01' }, inputs: ['.'], stages: { train } });
    const made = [];
    for (const [index, lr] of [1, 2, 5, 10, 20, 30, 50, 70, 90, 110].map((each) => each / 1000).entries()) {
      widen(box, 8 + index);
      const { id, name } = await box.json('run', 'plan.yaml', '--set', `lr=${lr}`);
      made.push({
        id,
        name,
        lr,
        width: 8 + index,
        code: box.read('task.py'),
        loss: lossIn(box, `runs/${name}/model`),
      });
    }
    widen(box, 99);
    const [best, second] = made.toSorted((a, b) => a.loss - b.loss);

    const { stdout: table } = await box.tritium('runs', '--sort', 'loss');
    const { stdout: differences } = await box.tritium('diff', second.name, best.name);
    await box.json('checkout', best.name, '--output', '../best');

    const ranked = table
      .split('\n')
      .flatMap((row) => made.find(({ name }) => row.split(/\s+/).includes(name)) ?? []);
    t.deepEqual(
      ranked,
      made.toSorted((a, b) => a.loss - b.loss),
      table,
    );
    t.regex(differences, new RegExp(`lr .*${second.lr}\\b.*${best.lr}\\b`));
    t.true(differences.includes(`-WIDTH = ${second.width}\n+WIDTH = ${best.width}\n`), differences);
    t.is(box.read('../best/task.py'), best.code);
  },
);
