import { cpSync, readdirSync, renameSync, rmSync, symlinkSync, utimesSync } from 'node:fs';
import test from 'ava';
import { flipByte, GATED, given, run, stageStates, started, stopped, waitFor } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';

const TWO_DIGESTS = /blake3:[0-9a-f]{64}.*blake3:[0-9a-f]{64}/;
const WITH_SOURCES = { ...GATED, inputs: ['src/'] };

const UNSEALABLE = {
  'exits non-zero': [
    { run: 'echo partial > out; echo it broke >&2; exit 3' },
    /\| it broke\n.*exited with status 3/s,
  ],
  'leaves an output missing': [
    { run: 'echo partial > out', outputs: ['out', 'other'] },
    /did not write its output other/,
  ],
  'fails its check': [
    { run: 'echo partial > out', check: 'grep -q whole out' },
    /the check of stage a exited with status 1/,
  ],
};

for (const [fault, [stage, message]] of Object.entries(UNSEALABLE)) {
  test.serial(`a stage that ${fault} does not seal, and what it left goes to recovery/`, async (t) => {
    const box = given(t, { stages: { a: { outputs: ['out'], ...stage }, b: { run: 'true' } } });

    const { status, stderr } = await run(box);

    t.is(status, 1);
    t.regex(stderr, message);
    t.deepEqual(stageStates(box), { a: 'failed', b: 'pending' });
    t.false(box.exists('out'));
    t.is(box.read(box.events('recovery.moved')[0].data.to), 'partial\n');
  });
}

test.serial('an output that exists before its launch is moved aside, unless it is atomic', async (t) => {
  const outputs = ['out', { path: 'published', atomic: true }];
  const box = given(
    t,
    { stages: { a: { run: 'test ! -e out && echo new > out', outputs } } },
    { out: 'mine', published: 'there' },
  );

  await box.json('run', 'plan.yaml');

  t.deepEqual(
    box.events('recovery.moved').map(({ data }) => box.read(data.to)),
    ['mine'],
  );
  t.is(box.read('published'), 'there');
});

test.serial('a stage may not lead its output out of the folder by a link', async (t) => {
  const box = given(t, {
    stages: { a: { run: 'echo x > ../outside; ln -s ../outside out', outputs: ['out'] } },
  });

  const { status, stderr } = await run(box);

  t.is(status, 2);
  t.regex(stderr, /out leads out of the run's folder/);
  t.is(box.read('../outside'), 'x\n');
});

test.serial('retries are counted, and a resume by a user counts them anew', async (t) => {
  const box = given(t, { stages: { a: { run: 'echo >> starts; [ $(wc -l < starts) = 4 ]', retries: 1 } } });
  t.is((await run(box)).status, 1);
  t.is(box.lines('starts').length, 2);

  t.is((await run(box)).status, 0);
});

const CHANGES_DURING_A_STAGE = {
  replaced: [(box) => box.write('src/train.py', 'new'), /^src\/train\.py changed while/],
  'changed and put back': [
    (box) => ['new', 'old'].forEach((text) => box.write('src/train.py', text)),
    /^src\/train\.py changed while/,
  ],
  'given a file that is then removed': [
    (box) => rmSync(box.write('src/extra.py', '')),
    /^src\/extra\.py changed while/,
  ],
  'swapped for another folder and back': [
    (box) =>
      [
        ['src', 'away'],
        ['away', 'src'],
      ].forEach(([from, to]) => renameSync(box.path(from), box.path(to))),
    /^src changed while/,
  ],
};

for (const [change, [make, message]] of Object.entries(CHANGES_DURING_A_STAGE)) {
  test.serial(
    `a stage does not seal if its input is ${change} while it reads the working tree`,
    async (t) => {
      const box = given(t, { ...WITH_SOURCES, isolation: 'none' }, { 'src/train.py': 'old' });
      await started(box);

      make(box);
      box.write('go', '');

      const { failure } = await stopped(box);
      t.is(failure.kind, 'altered');
      t.regex(failure.message, message);
      t.deepEqual(stageStates(box), { train: 'failed' });
    },
  );
}

test.serial('caches and ignored files are no part of an input', async (t) => {
  const junk =
    'mkdir -p src/__pycache__ src/.git; echo x | tee src/__pycache__/a.pyc src/.git/HEAD src/run.log';
  const box = given(
    t,
    { inputs: ['src'], ignore: ['*.log'], stages: { a: { run: junk }, b: { run: 'true' } } },
    { 'src/a.py': '' },
  );

  t.is((await run(box)).status, 0);
});

test.serial('an input that is a link stands for its target', async (t) => {
  const box = given(
    t,
    { inputs: ['data'], stages: { a: { run: 'true' } } },
    { '../store/blob': 'one', 'data/other': '' },
  );
  symlinkSync('../../store/blob', box.path('data/weights'));
  await box.json('run', 'plan.yaml');

  box.write('../store/blob', 'two');

  const { status, stderr } = await run(box);
  t.is(status, 3);
  t.regex(stderr, /data\/weights was altered/);
});

async function givenSealedThenFailed(t) {
  const stages = {
    a: { run: 'echo >> starts; mkdir out; echo weights > out/model', outputs: ['out/'] },
    b: { run: 'test -e go' },
  };
  const box = given(t, { inputs: ['src/'], stages }, { 'src/train.py': 'old' });
  t.is((await run(box)).status, 1);
  box.write('go', '');
  return box;
}

for (const path of ['out/model', 'src/train.py']) {
  test.serial(`${path} edited with size and mtime restored: resume exits 3 and starts nothing`, async (t) => {
    const box = await givenSealedThenFailed(t);
    flipByte(box.path(path));

    const { status, stderr } = await run(box);

    t.is(status, 3);
    t.true(stderr.includes(`${path} was altered`));
    t.regex(stderr, TWO_DIGESTS);
    t.is(box.events('attempt.started').length, 1);
    flipByte(box.path(path));
    t.is((await run(box)).status, 0, 'putting it back is a remedy');
  });
}

test.serial('an interrupted run is checked too, before anything is moved', async (t) => {
  const box = given(t, { stages: { a: { run: 'echo a > a', outputs: ['a'] }, ...GATED.stages } });
  await started(box);
  await box.killEverything();
  flipByte(box.path('a'));

  t.is((await run(box)).status, 3);

  t.is(box.lines('starts').length, 1);
  t.is(box.read('model'), 'half\n');
  t.false(box.exists('recovery'));
});

test.serial('touching or copying files re-runs nothing', async (t) => {
  const box = await givenSealedThenFailed(t);
  utimesSync(box.path('src/train.py'), 1, 1);
  cpSync(box.path('out'), box.path('copy'), { recursive: true });
  rmSync(box.path('out'), { recursive: true });
  renameSync(box.path('copy'), box.path('out'));

  t.is((await run(box)).status, 0);

  t.is(box.lines('starts').length, 1);
});

test.serial('a change to sealed evidence is noticed and recorded while the daemon is up', async (t) => {
  const box = given(t, { stages: { a: { run: 'mkdir out; echo weights > out/model', outputs: ['out'] } } });
  await box.json('run', 'plan.yaml');

  flipByte(box.path('out/model'));
  await until(() => box.events('evidence.altered').length === 1);
  t.deepEqual(box.status().altered, ['out']);

  flipByte(box.path('out/model'));
  await until(() => box.events('evidence.restored').length === 1);
  t.deepEqual(box.status().altered, []);
});

test.serial('a change to one of many sealed files in a folder is noticed too', async (t) => {
  const outputs = Array.from({ length: 20 }, (_, n) => `f${n}`);
  const box = given(t, { stages: { a: { run: `echo x | tee ${outputs.join(' ')}`, outputs } } });
  await box.json('run', 'plan.yaml');

  flipByte(box.path('f19'));
  await until(() => box.events('evidence.altered').length === 1);
  t.deepEqual(box.status().altered, ['f19']);

  flipByte(box.path('f19'));
  await until(() => box.events('evidence.restored').length === 1);
  t.deepEqual(box.status().altered, []);
});

test.serial('a stage that edits what it needs does not seal', async (t) => {
  const box = given(t, { stages: { a: { run: 'echo 1 > a', outputs: ['a'] }, b: { run: 'echo 2 >> a' } } });

  t.is((await run(box)).status, 3);

  t.deepEqual(stageStates(box), { a: 'sealed', b: 'failed' });
});

test.serial('a preflight runs once in each attempt, and nothing sealed runs again', async (t) => {
  const box = given(t, {
    stages: {
      preflight: {
        run: 'echo preflight >> order; echo $TRITIUM_ATTEMPT > gpu',
        outputs: ['gpu'],
        every_attempt: true,
      },
      prepare: { run: 'echo prepare >> order' },
      train: { run: 'echo train >> order; [ $TRITIUM_ATTEMPT = 2 ]' },
    },
  });
  await run(box);

  t.is((await run(box)).status, 0);

  t.deepEqual(box.lines('order'), ['preflight', 'prepare', 'train', 'preflight', 'train']);
  t.is(readdirSync(box.path('recovery')).length, 1);
  t.is((await box.tritium('verify')).status, 0);
});

test.serial("a stage gets its submitter's environment, which stays out of the ledger", async (t) => {
  const box = given(
    t,
    {
      inputs: ['src'],
      env: { RATE: '1e-4' },
      stages: { a: { run: `echo "$TOKEN $RATE" >> starts; ${waitFor('go')}` } },
    },
    { 'src/a.py': '1' },
  );
  await box.daemon();
  const first = box.start(['run', 'plan.yaml'], { env: { TOKEN: 'hunter2' } });
  await until(() => box.exists('starts'));
  const { stdout } = await box.spawn('sh', [
    '-c',
    'grep -rl hunter2 ../home .tritium | xargs stat -c "%a %n"',
  ]).done;
  t.regex(stdout, /^600 \.\.\/home\/runs\/\w+\.environment\.json\n$/);
  box.write('go', '');
  await first.done;

  box.write('src/a.py', '2');
  await box.start(['run', 'plan.yaml', '--fresh'], { env: { TOKEN: 'newer' } }).done;

  const [before, after] = box.lines('starts').map((line) => line.split(' '));
  t.deepEqual(
    [before.slice(0, 2), after.slice(0, 2)],
    [
      ['hunter2', '1e-4'],
      ['newer', '1e-4'],
    ],
  );
});
