import { readdirSync } from 'node:fs';
import test from 'ava';
import { given, run, stopped, waitFor } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';

const plan = (box, budget = '1h') => `
budget: ${budget}
params: {lr: 1e-3, unused: 1}
secrets: [MY_SECRET]
inputs: [code]
stages:
  train:
    gpus: 1
    run: |
      echo {{lr}} >> ${box.path('../starts')}
      ${waitFor(box.path('../go'))}
      echo {{lr}} $(cat code) > model
    outputs: [model]
`;

function project(t) {
  const box = given(t, '', { code: 'old', '../starts': '' });
  box.write('plan.yaml', plan(box));
  Object.assign(box.env, { CUDA_VISIBLE_DEVICES: '0,1', MY_SECRET: 'correct horse battery' });
  return box;
}

test.serial(
  'variants run side by side on their own code, queue for GPUs, and keep their values',
  async (t) => {
    const box = project(t);
    const start = (...flags) => box.json('run', 'plan.yaml', '--detach', '--set', ...flags);

    const first = await start('lr=3e-4');
    box.write('code', 'new');
    const second = await start('lr=0.10', '--as', 'b');
    await until(() => box.lines('../starts').length === 2);
    const third = await start('lr=a  b=$c');
    await until(() => box.status(third.id).waiting);
    t.like(first, { name: 'lr-3e-4', folder: box.path('runs/lr-3e-4') });
    t.is((await start('lr=0.10', '--as', 'b')).id, second.id);

    for (const flags of [['--set', 'lr=0.1'], ['--set', 'lr=0.1', '--frozen'], []]) {
      const taken = await run(box, '--as', 'b', ...flags);
      t.is(taken.status, 2);
      t.regex(taken.stderr, /the name b is taken by run \w+, which has --set lr=0\.10/);
    }

    await box.json('pause', first.id);
    t.regex(
      (await box.tritium('status', first.id)).stdout,
      /run plan.yaml --set lr=3e-4 --as lr-3e-4 --frozen/,
    );
    box.write('plan.yaml', plan(box, '2h'));
    t.deepEqual((await box.json('amend', first.id, '--frozen', '--reason', 'more')).changes, [
      '`budget` changed',
    ]);
    box.write('../go', '');
    t.is((await box.json('run', 'plan.yaml', '--set', 'lr=3e-4', '--frozen')).id, first.id);
    for (const { id } of [second, third]) await stopped(box, id);

    t.deepEqual(
      [first, second, third].map(({ name }) => box.read(`runs/${name}/model`)),
      ['3e-4 old\n', '0.10 new\n', 'a  b=$c new\n'],
    );
    const checkout = await box.tritium('checkout', first.id, '--output', '../old');
    t.regex(checkout.stdout, /To run it: tritium run \S+plan.yaml --set lr=3e-4$/m);
  },
);

test.serial('a bad --set is refused before anything is created', async (t) => {
  const box = project(t);
  const token = `hf_${'aB3'.repeat(12)}`;
  const cases = [
    ['lrr=1', /--set lrr: plan.yaml has no such parameter; did you mean lr\?/],
    ['unused=2', /--set unused: nothing in plan.yaml uses it/],
    ['lr', /Give KEY=VALUE/],
    [`lr=${token}`, /--set lr: this looks like a token or password/],
    ['lr=correct horse battery', /--set lr: this looks like a token or password/],
  ];

  for (const [setting, message] of cases) {
    const { status, stderr } = await run(box, '--set', setting);
    t.is(status, 2);
    t.regex(stderr, message);
    t.false(stderr.includes(token));
  }

  const { plan: checked } = await box.json('check', 'plan.yaml', '--set', 'lr=1', '--set', 'lr=2');
  t.like(checked, { parameters: { lr: '2', unused: '1' }, overridden: ['lr'] });
  t.deepEqual(readdirSync(box.work).sort(), ['code', 'plan.yaml']);
});
