import { appendFileSync } from 'node:fs';
import test from 'ava';
import { flipByte, given, run, say, sha256, started, waitFor } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';

const metric = (step) => say({ type: 'metric', step, values: { loss: 1 / step } });

function checkpoint(step, path = `state/${step}/weights`) {
  const line = { type: 'checkpoint', step, files: [{ path, digest: sha256(`${step}\n`) }] };
  return `mkdir -p $(dirname ${path}); echo ${step} > ${path}; ${say(line)}`;
}

test.serial('each line counts once, across a daemon that dies in mid-line', async (t) => {
  const half = `printf '{"type":"metric",' >> "$TRITIUM_EVENTS"`;
  const rest = `echo '"step":2,"loss":0.5}' >> "$TRITIUM_EVENTS"`;
  const box = given(t, {
    stages: { a: { run: [metric(1), half, 'echo >> starts', waitFor('go'), rest, metric(4)].join('; ') } },
  });
  await started(box);
  await until(() => box.events('stage.metric').length === 1);
  await box.killDaemon();
  box.write('go', '');

  await box.json('run', 'plan.yaml');

  t.deepEqual(
    box.events('stage.metric').map(({ data }) => [data.step, data.values.loss]),
    [
      [1, 1],
      [2, 0.5],
      [4, 0.25],
    ],
  );
  t.deepEqual(box.events('spool.rejected'), []);
});

test.serial(
  'no line can be a transition, a tick or a seal, and a bad one is recorded as rejected',
  async (t) => {
    const lines = [
      '{"type":"stage.sealed","stage":"a","launch":1}',
      '{"type":"budget.tick","spent_ms":0}',
      'not json',
      '{"type":"checkpoint","files":[{"path":"../../etc/x","digest":"sha256:' + '0'.repeat(64) + '"}]}',
      JSON.stringify({ type: 'record', data: 'x'.repeat(70_000) }),
      '{"type":"record","data":"\\ud800"}',
      '{"type": "metric", "step": 3, "loss": NaN, "norm": -Infinity}\r',
      '{"type":"progress","done":1',
    ];
    const box = given(
      t,
      { stages: { a: { run: 'cat lines >> "$TRITIUM_EVENTS"; exit 1' } } },
      { lines: lines.join('\n') },
    );

    t.is((await run(box)).status, 1);

    t.deepEqual(box.events('stage.sealed'), []);
    t.is(box.events('spool.rejected').length, 7);
    t.deepEqual(box.events('stage.metric')[0].data.values, { loss: 'NaN', norm: '-Infinity' });
    t.is((await box.tritium('verify')).status, 0);
  },
);

for (const [kind, exit] of [
  ['input', 2],
  ['altered', 3],
]) {
  test.serial(`a refusal of kind ${kind} gives exit ${exit}, with no seal and no retry`, async (t) => {
    const box = given(t, {
      stages: { a: { run: say({ type: 'refusal', kind, message: 'row 7 is bad' }), retries: 3 } },
    });

    const { status, stderr } = await run(box);

    t.is(status, exit);
    t.regex(stderr, /tritium: row 7 is bad\n$/);
    t.is(box.events('launch.started').length, 1);
  });
}

test.serial(
  'the resume file holds the checkpoints and records of earlier launches and of needs',
  async (t) => {
    const first = `${checkpoint(1)}; ${say({ type: 'record', kind: 'best', data: { step: 1 } })}; exit 1`;
    const box = given(t, {
      stages: {
        prepare: { run: say({ type: 'record', kind: 'rows', data: 12 }) },
        train: {
          run: `if [ -e state/1 ]; then cp "$TRITIUM_RESUME" seen; else ${first}; fi`,
          keep: ['state'],
          retries: 1,
        },
      },
    });

    await box.json('run', 'plan.yaml');

    t.like(JSON.parse(box.read('seen')), {
      version: 1,
      checkpoints: [{ step: 1, files: [{ path: 'state/1/weights', digest: sha256('1\n') }] }],
      records: [{ kind: 'best', data: { step: 1 } }],
      needs: { prepare: { records: [{ kind: 'rows', data: 12 }] } },
    });
  },
);

test.serial(
  'the daemon prunes old checkpoints on the record, and verify reads only the live ones',
  async (t) => {
    const script = [checkpoint(1, 'notes.txt'), checkpoint(2), checkpoint(3), checkpoint(4)].join('; ');
    const box = given(t, { stages: { train: { run: script, keep: ['state'], keep_checkpoints: 2 } } });

    const { stages } = await box.json('run', 'plan.yaml');

    t.deepEqual(stages[0].checkpoints, [3, 4]);
    t.deepEqual(
      ['notes.txt', 'state/2', 'state/3'].map((path) => box.exists(path)),
      [true, false, true],
      'nothing outside `keep` is deleted',
    );
    t.is((await box.tritium('verify')).status, 0);
    flipByte(box.path('state/3/weights'));
    const { status, stdout } = await box.tritium('verify');
    t.is(status, 3);
    t.regex(stdout, /checkpoint \S+state\/3\/weights was altered/);
  },
);

test.serial('an overwritten checkpoint is superseded, even while its line is still unread', async (t) => {
  const script = [
    checkpoint(1, 'state/last'),
    'echo >> starts',
    waitFor('go'),
    checkpoint(2, 'state/last'),
    'echo >> starts',
    waitFor('end'),
  ];
  const box = given(t, { stages: { train: { run: script.join('; '), keep: ['state'] } } });
  await started(box);
  await until(() => box.events('checkpoint.saved').length === 1);
  await box.killDaemon();
  box.write('go', '');
  await until(() => box.lines('starts').length === 2);

  t.notRegex((await box.json('verify')).not_established.join(), /checkpoint/);

  await box.json('pause', 'work');
  appendFileSync(box.path('state/last'), 'edited');
  t.is((await box.tritium('verify')).status, 3);
});

test.serial('--rewind discards later checkpoints to recovery/', async (t) => {
  const script = `if [ -e state/1 ]; then cp "$TRITIUM_RESUME" seen; else ${checkpoint(1)}; ${checkpoint(2)}; exit 1; fi`;
  const box = given(t, { stages: { train: { run: script, keep: ['state'] } } });
  await run(box);
  t.regex((await run(box, '--rewind', '7')).stderr, /rewind to one of 0, 1, 2/);

  await box.json('run', 'plan.yaml', '--rewind', '1');

  t.deepEqual(
    JSON.parse(box.read('seen')).checkpoints.map(({ step }) => step),
    [1],
  );
  t.is(box.read(box.events('recovery.moved')[0].data.to), '2\n');
});

test.serial('a flood of lines is read whole, and a checkpoint of many files goes in a blob', async (t) => {
  const files = Array.from({ length: 900 }, (_, index) => ({ path: `state/${index}`, digest: sha256('') }));
  const lines = [
    ...Array.from({ length: 12_000 }, (_, step) => ({ type: 'metric', step, loss: step })),
    { type: 'checkpoint', files },
  ];
  const script = 'mkdir state; for n in $(seq 0 899); do : > state/$n; done; cat lines >> "$TRITIUM_EVENTS"';
  const box = given(
    t,
    { stages: { a: { run: script, keep: ['state'] } } },
    { lines: lines.map((line) => `${JSON.stringify(line)}\n`).join('') },
  );

  await box.json('run', 'plan.yaml');

  t.true(box.events('stage.metric').every(({ data }, index) => data.step === index));
  t.is(box.events('stage.metric').length, 12_000);
  t.regex(box.events('checkpoint.saved')[0].data.files, /^blake3:/);
  t.is((await box.json('verify')).runs[0].files, 900);
});

test.serial('odd lines stop neither the ledger nor the good lines after them', async (t) => {
  const nested = (depth) => `{"type":"record","data":${'['.repeat(depth - 1)}${']'.repeat(depth - 1)}}`;
  const lines = [
    nested(500),
    nested(1010),
    `{"type":"record","data":"${'\\"'.repeat(1 << 20)}`,
    `{"type":"record","data":[${'0,'.repeat(1 << 20)}0]}`,
    '\n'.repeat(4500) + '{"type":"metric","loss":1}',
    JSON.stringify({ type: 'refusal', kind: 'input', message: `${'x'.repeat(3999)}😀` }),
  ];
  const box = given(
    t,
    { stages: { a: { run: 'cat lines >> "$TRITIUM_EVENTS"' } } },
    { lines: `${lines.join('\n')}\n` },
  );

  t.is((await run(box)).status, 2);

  const reasons = box.events('spool.rejected').map(({ data }) => data.reason);
  t.regex(reasons.join('\n'), /nested more than 500 deep\nUnterminated string.*\n.*longer than an event/);
  t.is(box.events('stage.record').length, 1);
  t.is(box.events('stage.metric').length, 1);
  t.is((await box.tritium('verify')).status, 0);
});

test.serial("a checkpoint's absolute path is kept relative, if it lies in the run's folder", async (t) => {
  const line = (path) => JSON.stringify({ type: 'checkpoint', files: [{ path, digest: sha256('') }] });
  const box = given(t, { stages: { a: { run: 'cat lines >> "$TRITIUM_EVENTS"' } } }, { 'state/w': '' });
  const paths = [box.path('state/w'), `${box.work}-other/w`, box.work, './'];
  box.write('lines', `${paths.map(line).join('\n')}\n`);

  await box.json('run', 'plan.yaml');

  t.deepEqual(
    box.events('checkpoint.saved').map(({ data }) => data.files),
    [[{ path: 'state/w', digest: sha256('') }]],
  );
  t.is(box.events('spool.rejected').length, 3);
});
