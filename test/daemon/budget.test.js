import { setTimeout as sleep } from 'node:timers/promises';
import test from 'ava';
import { systemClock } from '../../dist/platform/clock.js';
import { given, living, run, stageStates, started } from '../support/plans.js';
import { until } from '../support/sandbox.js';

const ENDLESS = 'echo >> starts; exec sleep 600';
const STUBBORN = `trap '' TERM; setsid sh -c "trap '' TERM; sleep 600" & echo >> starts; while :; do sleep 1; done`;

const allowances = (box) => box.events('launch.started').map(({ data }) => data.allowance_ms);

function sleepUntilSpent(box, milliseconds) {
  return sleep(box.events('launch.started')[0].data.clock.mono_ms + milliseconds - systemClock().mono_ms);
}

const CRASHES = {
  'daemon and stage killed': async (box) => {
    await box.killDaemon();
    await box.killStages();
  },
  'everything killed': (box) => box.killEverything(),
};

for (const [crash, kill] of Object.entries(CRASHES)) {
  test(`budget 5 s, ${crash} at 3 s: the next attempt gets at most 2 s and the run is exhausted`, async (t) => {
    const box = given(t, { budget: '5s', stages: { train: { run: ENDLESS } } });
    await started(box);
    await sleepUntilSpent(box, 3000);
    await kill(box);

    const { status, stderr } = await run(box);

    t.is(status, 4, stderr);
    t.is(box.status().state, 'exhausted');
    const [first, ...later] = allowances(box);
    t.log(`allowances ${allowances(box)} ms, spent ${box.status().budget.spent_seconds} s`);
    t.is(first, 5000);
    t.true(later.length <= 1 && later.every((ms) => ms <= 2000), `later launches got ${later}`);
    t.deepEqual(living(box), []);
    t.is((await run(box)).status, 4);
    t.is(allowances(box).length, 1 + later.length, 'an exhausted run starts nothing');
  });
}

test.serial(
  'with the daemon dead, a tree that ignores SIGTERM and has a setsid grandchild ends with the budget',
  async (t) => {
    const box = given(t, { budget: '5s', stages: { train: { run: STUBBORN } } });
    await started(box);
    await box.killDaemon();
    t.true(living(box).length >= 3);

    await until(() => living(box).length === 0);

    t.is((await run(box)).status, 4);
    const [{ data }] = box.events('launch.ended');
    t.log(`the tree lived ${data.duration_ms} ms`);
    t.like(data, { cause: 'deadline', signal: 9 });
    t.true(data.duration_ms >= 4500 && data.duration_ms <= 5000, `the tree lived ${data.duration_ms} ms`);
  },
);

test.serial('downtime is free once the guard has left a record', async (t) => {
  const box = given(t, {
    budget: '1h',
    stages: { train: { run: 'echo >> starts; until [ -e go ]; do sleep 0.02; done' } },
  });
  await started(box);
  await box.killDaemon();
  box.write('go', '');
  await until(() => living(box).length === 0);
  const livedMs = systemClock().mono_ms - box.events('launch.started')[0].data.clock.mono_ms;
  await sleep(500);

  const { budget } = await box.json('run', 'plan.yaml');

  t.true(budget.spent_seconds * 1000 <= livedMs + 1);
});

test.serial("a launch with no record is charged up to its stage's limit, and no further", async (t) => {
  const box = given(t, {
    budget: '1h',
    stages: { train: { run: `[ -e go ] || { ${STUBBORN}; }`, limit: '2s' } },
  });
  await started(box);
  await box.killEverything();
  await sleepUntilSpent(box, 2200);
  box.write('go', '');

  await box.json('run', 'plan.yaml');

  t.like(box.events('launch.ended')[0].data, { cause: 'lost', duration_ms: 2000 });
  t.is(box.events('budget.tick')[0].data.spent_ms, 2000);
});

test.serial('a stage that exits 0 at its limit fails, and its retry gets the limit anew', async (t) => {
  const polite = `trap 'exit 0' TERM; sleep 600 & wait`;
  const box = given(t, { stages: { train: { run: polite, limit: '300ms', retries: 1 } } });

  const { status, stderr } = await run(box);

  t.is(status, 1);
  t.regex(stderr, /reached its `limit` of 0.3s/);
  t.deepEqual(allowances(box), [300, 300]);
  t.deepEqual(stageStates(box), { train: 'failed' });
});

test.serial('stages that run at once are charged once', async (t) => {
  const stage = { run: 'sleep 1', needs: [] };
  const box = given(t, { parallel: 3, stages: { a: stage, b: stage, c: stage } });

  const { budget } = await box.json('run', 'plan.yaml');

  const starts = box.events('launch.started').map(({ data }) => data.clock.mono_ms);
  const ends = box.events('launch.ended').map(({ data }) => starts[data.launch - 1] + data.duration_ms);
  t.true(Math.max(...starts) < Math.min(...ends), 'they overlapped');
  t.is(Math.round(budget.spent_seconds * 1000), Math.max(...ends) - Math.min(...starts));
});

test.serial('a reserve is kept from earlier stages, for the stage that holds it', async (t) => {
  const box = given(t, {
    budget: { wall: '60s', grace: '200ms' },
    stages: { train: { run: ENDLESS }, report: { run: 'true', needs: [], reserve: '59s' } },
  });

  const { status, stderr } = await run(box);

  t.is(status, 4);
  t.regex(stderr, /reserved for later stages/);
  t.is(allowances(box)[0], 1000);
  t.deepEqual(stageStates(box), { train: 'interrupted', report: 'sealed' });
});

test.serial('a deadline bounds a launch, and one that has passed starts nothing', async (t) => {
  const deadline = Date.now() + 3_600_000;
  const box = given(t, {
    budget: { wall: '2h', deadline: new Date(deadline).toISOString() },
    stages: { a: { run: 'true' } },
  });
  await box.json('run', 'plan.yaml');
  const [{ at, data }] = box.events('launch.started');
  t.deepEqual([at + data.allowance_ms, data.bound], [deadline, 'deadline']);

  box.write('plan.yaml', { budget: { deadline: '2020-01-01T00:00:00Z' }, stages: { a: { run: 'true' } } });
  const { status, stderr } = await run(box, '--fresh');

  t.is(status, 4);
  t.regex(stderr, /deadline 2020-01-01T00:00:00.000Z has come/);
  t.is(allowances(box).length, 1);
});

test('a long stage has its spend recorded in ticks as it goes', async (t) => {
  const box = given(t, { stages: { train: { run: ENDLESS } } });
  await started(box);

  const [tick] = await until(() => box.events('budget.tick').length > 0 && box.events('budget.tick'));

  t.true(tick.data.spent_ms >= 5000);
  await until(() => box.read('.tritium/plan.yaml.anchor').includes(`"spent_ms":${tick.data.spent_ms}`));
});

test.serial('a stage starts only after an anchor has named its deadline', async (t) => {
  const box = given(t, {
    budget: '1h',
    isolation: 'none',
    stages: { a: { run: 'cp .tritium/plan.yaml.anchor ../home/anchors/* .' } },
  });

  await box.json('run', 'plan.yaml');

  const until_mono_ms = box.events('launch.started')[0].data.clock.mono_ms + 3_600_000;
  for (const anchor of ['plan.yaml.anchor', 'ledger.anchor'])
    t.true(box.read(anchor).includes(`"until_mono_ms":${until_mono_ms}`), anchor);
});

test.serial('three attempts draw on one budget', async (t) => {
  const box = given(t, { budget: '1m', stages: { a: { run: 'sleep 0.1; false' } } });

  for (let attempt = 0; attempt < 3; attempt++) await run(box);

  const [first, second] = box.events('launch.ended').map(({ data }) => data.duration_ms);
  t.true(first >= 100);
  t.deepEqual(allowances(box), [60_000, 60_000 - first, 60_000 - first - second]);
});
