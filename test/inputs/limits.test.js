import test from 'ava';
import { PLAN_LIMITS } from '../../dist/plan/problems.js';
import { frozen } from '../plan/support.js';
import { Sandbox } from '../support/sandbox.js';

const numbers = (count) => Array.from({ length: count }, (_, index) => index);

test('a plan may have the maximum number of stages, each taking its keys from one anchor', (t) => {
  const stages = numbers(1000)
    .map((index) => `  s${index}: {<<: *usual}\n`)
    .join('');
  const rest = `  rest: {run: x, each: {n: [${numbers(PLAN_LIMITS.stages - 1001)}]}}`;

  const plan = frozen(`stages:\n  first: &usual {run: x, retries: 2}\n${stages}${rest}`);

  t.is(plan.stages.length, PLAN_LIMITS.stages);
  t.like(plan.stages[1000], { name: 's999', retries: 2 });
});

test('an alias inside its own anchor, or with none, is refused with its location', (t) => {
  t.throws(() => frozen('budget: &a [*a]\nstages: {a: {run: x}}'), {
    message: /^1:13: \*a is used inside its own anchor/,
  });
  t.throws(() => frozen('ignore: [*.log]\nstages: {a: {run: x}}'), {
    message: /^1:10: .* put quotes round a value/,
  });
});

test('a command that is too long for Linux is refused with the remedy, which works', async (t) => {
  const box = new Sandbox(t);
  const script = `: ${'x'.repeat(200_000)}`;
  box.write('plan.json', { stages: { long: { run: script } } });

  const { status, stderr } = await box.tritium('run', 'plan.json');

  t.is(status, 2);
  t.regex(stderr, /too long for Linux.*move the text to a file/);
  box.write('plan.json', { stages: { long: { run: ['sh', box.write('long.sh', script)] } } });
  await box.json('amend', '.', '--reason', 'moved it to a file');
  t.like(await box.json('run', 'plan.json'), { state: 'completed' });
});
