import { join } from 'node:path';
import test from 'ava';
import { flipByte, GATED, given, run, stageStates, started } from '../../support/plans.js';

const noting = (name, more = {}) => ({
  run: `echo ${name} >> order; echo ${name} > ${name}.out`,
  outputs: [`${name}.out`],
  ...more,
});
const PIPELINE = {
  budget: '1h',
  inputs: ['src/', 'data.txt'],
  stages: {
    prepare: noting('prepare', { inputs: ['src/prepare.py'] }),
    train: noting('train', { inputs: ['src/train.py'] }),
    plot: noting('plot', { inputs: ['src/plot.py'], needs: ['prepare'] }),
    score: noting('score', { inputs: ['src/score.py'], needs: ['train'] }),
  },
};
const SOURCES = {
  'data.txt': '',
  'src/prepare.py': '',
  'src/train.py': '',
  'src/plot.py': '',
  'src/score.py': '',
};

const CHANGES = {
  "one stage's input": [(box) => box.write('src/train.py', 'fixed'), ['train', 'score']],
  'an input of the whole plan': [
    (box) => box.write('data.txt', 'more'),
    ['prepare', 'train', 'plot', 'score'],
  ],
  'a command': [
    (box) =>
      box.write('plan.yaml', {
        ...PIPELINE,
        stages: { ...PIPELINE.stages, plot: { ...PIPELINE.stages.plot, env: { DPI: '300' } } },
      }),
    ['plot'],
  ],
  'a sealed output': [(box) => flipByte(box.path('score.out')), ['score']],
  'the budget': [(box) => box.write('plan.yaml', { ...PIPELINE, budget: '2h' }), []],
};

for (const [what, [change, rerun]] of Object.entries(CHANGES)) {
  test.serial(
    `a change to ${what} is refused until amended, and re-runs only what it can affect`,
    async (t) => {
      const box = given(t, PIPELINE, SOURCES);
      const before = await box.json('run', 'plan.yaml');
      change(box);
      const refused = await run(box);
      t.is(refused.status, 3);
      t.regex(refused.stderr, /tritium amend \w+ --reason/);

      const { reset, changes } = await box.json('amend', '.', '--reason', 'a good reason');
      const after = await box.json('run', 'plan.yaml');

      t.deepEqual(reset, rerun);
      t.deepEqual(box.lines('order').slice(4), rerun);
      t.like(box.events('run.amended')[0].data, { reason: 'a good reason', changes });
      t.true(after.budget.spent_seconds >= before.budget.spent_seconds);
      t.is((await box.tritium('verify')).status, 0);
    },
  );
}

test.serial('a larger budget revives an exhausted run, with its spend and its `keep`', async (t) => {
  const stages = {
    train: {
      run: 'mkdir -p state; [ -e state/saved ] || { touch state/saved; sleep 600; }',
      keep: ['state'],
    },
  };
  const box = given(t, { budget: '1s', stages });
  t.is((await run(box)).status, 4);
  const spentMs = Math.round(box.status().budget.spent_seconds * 1000);

  box.write('plan.yaml', { budget: '1m', stages });
  await box.json('amend', 'work', '--reason', 'it needs longer');

  t.is((await run(box)).status, 0);
  t.is(box.events('launch.started')[1].data.allowance_ms, 60_000 - spentMs);
});

for (const [how, restart] of Object.entries({
  'an amendment of what wrote it': async (box) =>
    (await box.json('amend', 'work', '--reason', 'new code')) && run(box),
  'a fresh start': (box) => run(box, '--fresh'),
})) {
  test.serial(`\`keep\` moves to recovery/ after ${how}`, async (t) => {
    const stages = { train: { run: 'mkdir state && cp code state/from', keep: ['state/'] } };
    const box = given(t, { inputs: ['code'], stages }, { code: 'old' });
    await box.json('run', 'plan.yaml');
    box.write('code', 'new');

    t.is((await restart(box)).status, 0);

    t.is(box.read('state/from'), 'new');
    t.is(box.read(join(box.events('recovery.moved')[0].data.to, 'from')), 'old');
  });
}

test.serial('--fresh starts a new run and leaves the old one in the ledger', async (t) => {
  const box = given(t, { stages: { a: noting('a') } });
  const old = await box.json('run', 'plan.yaml');

  const fresh = await box.json('run', 'plan.yaml', '--fresh');

  t.not(fresh.id, old.id);
  t.like(box.status(old.id), { state: 'completed', closed: { as: 'superseded' } });
  t.is(box.status('work').id, fresh.id, 'the name now stands for the new run');
  t.is((await box.tritium('verify')).status, 0);
});

test.serial(
  'an amendment is refused by a plan that forbids it, for no change, and during a stage',
  async (t) => {
    const box = given(t, GATED, { 'strict/plan.yaml': { amendable: false, stages: { a: { run: 'true' } } } });
    await box.json('run', 'strict/plan.yaml');
    box.write('strict/plan.yaml', { stages: { a: { run: 'false' } } });
    const id = await started(box);
    const amend = async (name) => {
      const { status, stderr } = await box.tritium('amend', name, '--reason', 'why');
      return `${status} ${stderr}`;
    };

    t.regex(await amend('strict'), /^2 .*forbids amendments/);
    t.regex(await amend(id), /^5 .*tritium pause/);
    await box.json('pause', id);
    t.regex(await amend(id), /^2 .*make the change first/);
    t.deepEqual(box.events('run.amended'), []);
    t.deepEqual(stageStates(box, 'strict'), { a: 'sealed' });
  },
);

async function givenCarry(t) {
  const deadline = new Date(Date.now() + 86_400_000).toISOString();
  const next = { budget: '10h', stages: { a: { run: 'true' } } };
  const box = given(
    t,
    { budget: { wall: '1h', deadline }, stages: { a: { run: 'sleep 0.2; false' } } },
    { 'b/plan.yaml': next, 'c/plan.yaml': next },
  );
  await run(box);
  const issued = await box.json('carry', 'work', '--output', 'carry.note');
  return { box, issued, deadline: Date.parse(deadline) };
}

test.serial(
  "a successor starts from its predecessor's signed spend, limit and deadline, and only once",
  async (t) => {
    const { box, issued, deadline } = await givenCarry(t);

    box.write('mailed.note', `\ufeff\r\n${box.read('carry.note').trimEnd().replaceAll('\n', ' \r\n')}`);
    const { budget } = await box.json('run', 'b/plan.yaml', '--budget-carry', 'mailed.note');

    t.true(issued.spent_seconds >= 0.2);
    t.like(budget, { limit_seconds: 3600, carried_seconds: issued.spent_seconds, deadline });
    t.is(
      box.events('launch.started')[1].data.allowance_ms,
      3_600_000 - Math.round(issued.spent_seconds * 1000),
    );
    t.is(
      (await box.tritium('run', 'b/plan.yaml', '--budget-carry', 'carry.note')).status,
      0,
      'the same command re-attaches',
    );
    t.is((await box.tritium('run', 'c/plan.yaml', '--budget-carry', 'carry.note')).status, 5);
    t.is((await run(box)).status, 7, 'issuing the carry closed the predecessor');
  },
);

test.serial('another ledger accepts a carry, but not an edited one or one by another key', async (t) => {
  const { box, issued } = await givenCarry(t);
  box.write('edited.note', box.read('carry.note').replace(/"spent_ms":\d+/, '"spent_ms":0'));
  box.env.TRITIUM_HOME = join(box.root, 'elsewhere');
  const succeed = (...flags) => box.tritium('run', 'b/plan.yaml', '--budget-carry', ...flags);

  t.is((await succeed('edited.note')).status, 3);
  t.is((await succeed('carry.note', '--carry-key', (await box.json('audit', 'key')).key)).status, 3);
  t.is((await succeed('carry.note', '--carry-key', box.write('key', issued.key))).status, 0);
});

test.serial('a carried deadline is replaced only by an edit of its own key, and on the record', async (t) => {
  const deadline = '2020-01-01T00:00:00.000Z';
  const later = '2099-01-01T00:00:00.000Z';
  const stages = { a: { run: 'true' } };
  const box = given(t, { budget: { wall: '1h', deadline }, stages }, { 'b/plan.yaml': { stages } });
  await run(box);
  await box.json('carry', 'work', '--output', 'carry.note');
  const amendTo = async (budget) => {
    box.write('b/plan.yaml', { budget, stages });
    await box.json('amend', 'b', '--reason', 'more time');
    return box.events('run.amended').at(-1).data;
  };

  const refused = await box.tritium('run', 'b/plan.yaml', '--budget-carry', 'carry.note');
  t.is(refused.status, 4);
  t.regex(refused.stderr, /replace the carried deadline by setting a new `budget.deadline`/);

  t.like(await amendTo({ wall: '2h' }), {
    budget: { limit_ms: 7_200_000, deadline: Date.parse(deadline) },
    changes: ['the carried limit of 3600s is replaced by 7200s', '`budget` changed'],
  });
  t.like(await amendTo({ wall: '2h', deadline: later }), {
    budget: { limit_ms: 7_200_000, deadline: Date.parse(later) },
    changes: [`the carried deadline ${deadline} is replaced by ${later}`, '`budget` changed'],
  });
  t.is((await box.tritium('run', 'b/plan.yaml')).status, 0);
  t.is((await box.tritium('verify')).status, 0);
});

test('a dry run names the files and the stages as the amendment then does, and records nothing', async (t) => {
  const box = given(
    t,
    { ...PIPELINE, stages: { first: PIPELINE.stages.prepare, second: noting('second') } },
    SOURCES,
  );
  await box.json('run', 'plan.yaml');
  box.write('src/score.py', 'fixed');
  box.write('src/new.py', '');
  const events = box.events().length;

  const shown = await box.json('amend', '.', '--dry-run');

  t.deepEqual(shown.reset, ['second']);
  t.regex(shown.changes[0], /^the input src went from .* \(score.py changed, new.py added\)$/);
  t.like(await box.tritium('amend', '.'), { status: 2 });
  t.is(box.events().length, events);
  t.like(await box.json('amend', '.', '--reason', 'fixed'), { changes: shown.changes, reset: shown.reset });
});
