import { appendFileSync, readdirSync, rmSync, statSync } from 'node:fs';
import test from 'ava';
import { flipByte, given, run, say } from '../../support/plans.js';

/** `prepare` writes other bytes each time, so equal outputs prove that it did not run. */
function pipeline(t, { prepare, ...rest } = {}) {
  const plan = {
    inputs: ['src/'],
    stages: {
      prepare: {
        run: 'sh src/prepare.sh',
        inputs: ['src/prepare.sh'],
        outputs: ['work/data/', 'work/vocab'],
        reuse: true,
        ...prepare,
      },
      train: { run: 'cat work/data/current src/train.txt > model', outputs: ['model'] },
    },
    ...rest,
  };
  const script = `mkdir work/data; date +%N%s > work/data/tokens; ln -s tokens work/data/current; echo v > work/vocab
    ${say({ type: 'metric', rows: 7 })}`;
  return Object.assign(given(t, plan, { 'src/prepare.sh': script, 'src/train.txt': 'one\n' }), { plan });
}

async function variant(box, name, ...flags) {
  return (await box.json('run', 'plan.yaml', '--as', name, ...flags)).stages[0];
}

test('a variant takes an equal stage’s outputs as copies, and the ledger names their maker', async (t) => {
  const box = pipeline(t, { prepare: { reuse: false } });
  const first = await box.json('run', 'plan.yaml', '--as', 'a');
  const tokens = box.read('runs/a/work/data/tokens');
  box.plan.stages.prepare.reuse = true;
  box.write('plan.yaml', box.plan);
  box.write('src/train.txt', 'two\n');
  const maker = { run: first.id, name: 'a', stage: 'prepare' };

  const { stderr } = await run(box, '--as', 'b');
  t.true(stderr.includes(`prepare reused from run a (${first.id})`), stderr);
  t.like(box.status('b').stages[0], { state: 'sealed', launches: 0, reused: maker, metrics: { rows: 7 } });
  t.is(box.read('runs/b/model'), `${tokens}two\n`);
  t.is(statSync(box.path('runs/b/work/data/tokens')).nlink, 1);

  const why = await box.json('audit', 'why', 'runs/b/model');
  t.deepEqual(
    why.steps.map((step) => `${step.run_name} ${step.stage} ${step.reused !== null}`),
    ['b train false', 'b prepare true', 'a prepare false'],
  );
  await box.json('audit', 'attest', 'b');
  await box.json('audit', 'export', 'b', '--output', box.root + '/b.bundle', '--evidence');
  const bundled = await box.json('verify', box.root + '/b.bundle');
  t.deepEqual(bundled.runs[0].reused, [{ stage: 'prepare', made_by: maker }]);
  t.like(bundled.runs, {
    length: 2,
    1: {
      id: first.id,
      not_checked: ['src/train.txt', 'model'].map((path) => ({ path, reason: 'unrelated' })),
    },
  });
  await box.json('audit', 'export', 'b', '--output', box.root + '/alone.bundle', '--no-ancestors');
  const asksForMaker = ({ not_established }) => not_established.join().includes(`history of run ${first.id}`);
  t.false(asksForMaker(bundled));
  t.true(asksForMaker(await box.json('verify', box.root + '/alone.bundle')));
  t.true((await box.json('verify')).ok);

  // Editing the original leaves the copy whole, and the next variant takes that.
  appendFileSync(box.path('runs/a/work/data/tokens'), 'edited');
  t.true((await box.json('verify', '--run', 'b')).ok);
  t.deepEqual((await variant(box, 'c')).reused, maker);
  t.is(box.read('runs/c/work/data/tokens'), tokens);

  // With every copy damaged or gone, it runs.
  flipByte(box.path('runs/b/work/data/tokens'));
  rmSync(box.path('runs/c'), { recursive: true });
  t.like(await variant(box, 'd'), { launches: 1, reused: undefined });
  t.not(box.read('runs/d/work/data/tokens'), tokens);
});

test('a stage runs if its command, inputs, env, needs or Python differ', async (t) => {
  const box = pipeline(t, { prepare: { run: 'venv/bin/python; sh src/prepare.sh' } });
  box.write('venv/pyvenv.cfg', 'version = 3.12.1\n');
  await box.spawn('sh', ['-c', 'mkdir venv/bin; cp /bin/true venv/bin/python']).done;
  const install = (name) => box.write(`venv/lib/python3.12/site-packages/${name}.dist-info/METADATA`, '');
  install('numpy-2.0');
  const { prepare, train } = box.plan.stages;
  const launches = async (name, stages = {}) => {
    box.write('plan.yaml', { ...box.plan, stages: { ...stages, prepare, train } });
    return (await box.json('run', 'plan.yaml', '--as', name)).stages.at(-2).launches;
  };
  t.is(await launches('first'), 1);
  prepare.limit = '1h';
  t.is(await launches('limit'), 0);
  prepare.run += ' x';
  t.is(await launches('command'), 1);
  prepare.env = { A: '1' };
  t.is(await launches('env'), 1);
  appendFileSync(box.path('src/prepare.sh'), '\n');
  t.is(await launches('input'), 1);
  install('torch-2.5');
  t.is(await launches('python'), 1);
  const fetch = (run) => ({ fetch: { run, outputs: ['raw'] } });
  t.is(await launches('need', fetch('echo 1 > raw')), 1);
  t.is(await launches('same-bytes', fetch('echo 1  > raw')), 0);
  t.is(await launches('other-bytes', fetch('echo 2 > raw')), 1);
});

test('--fresh reuses the outputs of the runs that it replaced, and amendments treat them as work', async (t) => {
  const box = pipeline(t);
  const original = box.read('src/prepare.sh');
  const first = await box.json('run', 'plan.yaml');
  const tokens = box.read('work/data/tokens');
  box.write('src/prepare.sh', `${original}\n`);
  t.is((await box.json('run', 'plan.yaml', '--fresh')).stages[0].launches, 1);
  box.write('src/prepare.sh', original);
  const third = await box.json('run', 'plan.yaml', '--fresh');
  t.is(third.stages[0].reused.run, first.id);
  t.is(box.read('work/data/tokens'), tokens);

  box.write('src/prepare.sh', `${original}\n\n`);
  t.deepEqual((await box.json('amend', third.id, '--reason', 'try')).reset, ['prepare', 'train']);
  box.write('src/prepare.sh', original);
  t.deepEqual((await box.json('amend', third.id, '--reason', 'back')).restored, ['prepare', 'train']);
  t.is((await box.json('run', 'plan.yaml')).stages[1].launches, 1);
  t.true((await box.json('verify')).ok);
  t.false(readdirSync(box.path('.tritium', third.id)).includes('reuse'));
});

test('a stage that reads a holdout always runs, and its look is counted', async (t) => {
  const stages = {
    train: { run: `echo '{"score": 1}' > score.json`, outputs: ['score.json'], reuse: true },
    choose: { select: { among: 'train', highest: 'score' }, outputs: ['choice.json'] },
    test: { run: 'cat test.txt > result', outputs: ['result'], reuse: true },
  };
  const box = given(t, { holdout: ['test.txt'], stages }, { 'test.txt': 'answers' });
  await variant(box, 'a');
  const second = await box.json('run', 'plan.yaml', '--as', 'b');
  t.deepEqual(
    second.stages.map(({ launches }) => launches),
    [0, 1, 1],
  );
  t.is(box.events('holdout.used').length, 2);
});

test('work that did without a failed member is not taken by a run that has that member', async (t) => {
  const stages = {
    fetch: { each: { part: [1, 2] }, optional: true, run: '[ {{part}} != "$BROKEN" ]' },
    join: { run: 'echo "$BROKEN" > all', outputs: ['all'], reuse: true },
  };
  const box = given(t, { stages });
  for (const [name, broken] of Object.entries({ a: '2', b: 'none' })) {
    box.env.BROKEN = broken;
    await variant(box, name);
    t.is(box.read(`runs/${name}/all`), `${broken}\n`);
  }
});

test('an output that links into its run’s folder is not shared', async (t) => {
  const box = pipeline(t, { prepare: { run: 'sh src/prepare.sh; ln -s "$PWD/work/vocab" work/data/vocab' } });
  await variant(box, 'a');
  t.is((await variant(box, 'b')).launches, 1);
});

test('a log that the stage names and writes does not keep its run from resuming', async (t) => {
  const box = given(t, {
    stages: { a: { run: 'test -e log && touch x || tee log', outputs: ['x'], reuse: true } },
  });
  t.like(await box.tritium('run', 'plan.yaml'), { status: 1 });
  t.like(await box.tritium('run', 'plan.yaml'), { status: 0 });
});

test('reuse is refused where it could give stale or partial work', async (t) => {
  const cases = [
    [{ a: { run: 'sh make.sh', outputs: ['x'], reuse: true } }, /make\.sh is not among the stage's `inputs`/],
    [{ a: { run: ['python', '-m', 'lib.prep'], outputs: ['x'], reuse: true } }, /lib\/prep\.py is not among/],
    [{ a: { run: 'ls data/ > x', outputs: ['x'], reuse: true } }, /data is not among the stage's `inputs`/],
    [{ a: { run: 'true', reuse: true } }, /no `outputs` to take/],
    [
      { a: { run: 'true', outputs: ['x'], keep: ['ck'], reuse: true }, b: { run: 'ls ck/' } },
      /shares ck with b/,
    ],
    [{ a: { run: 'true', keep: ['ck'] }, b: { run: 'true', outputs: ['x'], reuse: true } }, /comes after a/],
  ];
  for (const [stages, message] of cases) {
    const { status, stderr } = await given(
      t,
      { stages },
      { 'data/rows': '', 'make.sh': '', 'lib/prep.py': '' },
    ).tritium('check', 'plan.yaml');
    t.is(status, 2);
    t.regex(stderr, message);
  }
});
