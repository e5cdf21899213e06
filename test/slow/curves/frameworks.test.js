import test from 'ava';
import { given, run } from '../../support/plans.js';
import { curvesOf, python, script } from './support.js';

async function trained(t, name, args, kept) {
  const box = given(t, { stages: { train: { run: ['python3', script(name), ...args], keep: [kept] } } });
  const { status, stderr } = await run(box);
  t.is(status, 0, stderr);
  return box;
}

const logged = (box, name, round = Number) =>
  JSON.parse(box.read('work/history.json'))
    .filter((entry) => name in entry)
    .map((entry) => [entry.step, round(entry[name])]);

test('an unchanged Trainer has its progress, and the curves that it prints', async (t) => {
  const box = await trained(t, 'trainer.py', ['work'], 'work/');

  const curves = await curvesOf(box, 'train');
  const asPrinted = (value) => Number(value.toPrecision(4));
  t.is(curves.loss.length, 4);
  for (const name of ['loss', 'eval_loss', 'learning_rate'])
    t.deepEqual(curves[name], logged(box, name, asPrinted));
  t.like(box.status().stages[0].progress, { done: 8, total: 8 });
});

test('a Trainer with the callback and TensorBoard gives each step once, and its hyper-parameters', async (t) => {
  const box = await trained(t, 'trainer.py', ['work', 'both'], 'work/');

  const { metrics } = await box.json('metrics', '.');
  t.deepEqual(
    metrics.map(({ step }) => step),
    [2, 4, 6, 8],
  );
  t.deepEqual((await curvesOf(box, 'train')).loss, logged(box, 'loss'));
  t.not(box.events('event_file.read').length, 0);
  t.deepEqual(
    box.events('stage.metric').filter(({ data }) => data.writer),
    [],
  );
  const [
    {
      data: { values },
    },
  ] = box.events('stage.params');
  t.like(values, { learning_rate: 0.01, max_steps: 8, seed: 42, lr_scheduler_type: 'linear', eval_steps: 4 });
  t.false(['output_dir', 'hub_token', 'adam_beta1'].some((name) => name in values));
});

test("the Lightning trials of an Optuna study have TensorBoard's curves, and none from their bars", async (t) => {
  const box = await trained(t, 'study.py', [], 'lightning_logs/');

  const expected = JSON.parse(
    python('read_events.py', ['version_0', 'version_1'], box.path('lightning_logs')),
  );
  const named = Object.entries(expected).flatMap(([trial, tags]) =>
    Object.entries(tags).map(([tag, points]) => [`${trial}/${tag}`, points]),
  );
  t.is(expected.version_1.train_loss.length, 6);
  t.deepEqual(await curvesOf(box, 'train'), Object.fromEntries(named));
  t.deepEqual(
    box.events('stage.params').map(({ data }) => data.values),
    [0.02, 0.05].map((lr) => ({ lr, width: 2 })),
  );
  t.deepEqual(box.status().stages[0].progress, { done: 3, total: 3, unit: 'epoch 1 step' });
});
