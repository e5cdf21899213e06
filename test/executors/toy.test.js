/** An executor is one folder and one line in the list: the core needs no edit for its key, its frozen form or its jobs. */
import { join } from 'node:path';
import test from 'ava';
import { extendedCopy } from '../support/extended-copy.js';
import { run } from '../support/plans.js';
import { Sandbox, until } from '../support/sandbox.js';

const PLAN = `
budget: 1h
toy: {gate: 1.0}
stages:
  train: {run: echo trained > model, outputs: [model], gpus: 2}
  score: {run: cat model > score, outputs: [score], toy: false}`;

test('a toy executor runs a plan through the real daemon', async (t) => {
  const folder = join(import.meta.dirname, 'toy');
  const tritium = extendedCopy(t, { part: 'executors', folder, entry: 'executor.js', name: 'toy' });
  const box = new Sandbox(t, { tritium });
  box.write('plan.yaml', PLAN.replace('gate', 'gaet'));
  t.regex((await run(box)).stderr, /toy\.gaet: unknown key; did you mean gate\?/);
  box.write('plan.yaml', PLAN);

  await box.json('run', 'plan.yaml', '--detach');
  await until(() => box.status().stages[0].job?.id);
  t.regex((await box.tritium('status')).stdout, /train +queued +job j is queued \(the gate is shut\)/);
  t.is(box.status().budget.spent_seconds, 0);
  await box.killDaemon();
  box.write('1.0', '');
  const { status, stderr } = await run(box);

  t.is(status, 0, stderr);
  t.is(box.read('score'), 'trained\n');
  t.like(box.events('launch.started'), [{ data: { gpus: ['toy:0', 'toy:1'] } }, { data: { gpus: [] } }]);
  t.deepEqual(
    box.events('job.started').map(({ data }) => [data.launch, data.node]),
    [[1, 'toybox']],
  );
  t.like(await box.tritium('verify'), { status: 0 });
});
