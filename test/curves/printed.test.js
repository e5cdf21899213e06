import test from 'ava';
import { initialState, LogParser } from '../../dist/curves/log/parser.js';
import { seriesKey, seriesNames } from '../../dist/projections/reported/series.js';

/** Parses each line with a parser that has only the stored state, and returns `step=value` lists by shown name. */
function parse(log, earlier) {
  let state = initialState(earlier);
  const series = new Map();
  for (const line of [...log.split(';'), null]) {
    const parser = new LogParser(JSON.parse(JSON.stringify(state)));
    if (line === null) parser.end();
    else parser.feed(`${line}\n`, String);
    for (const { writer, step, values } of parser.take().points) {
      for (const [name, value] of values.filter(([each]) => each !== 'epoch')) {
        const key = seriesKey(name, writer);
        series.set(key, [...(series.get(key) ?? []), `${step}=${value}`]);
      }
    }
    ({ state } = parser);
  }
  const names = seriesNames(series.keys());
  const curves = Object.fromEntries([...series].map(([key, points]) => [names.get(key), points.join(' ')]));
  return { curves, state };
}

test('a setting whose name has a word for a score is no metric', (t) => {
  const settings =
    `grad_acc 4,grad acc 4,gradient_acc_steps=4,grad_acc_step 4,acc_steps: 4,acc_grad_batches 4,
    loss_every 10,reward_clip 5,target_acc 0.9,loss_scaler 1024`.split(',');
  for (const setting of settings) t.deepEqual(parse(`epoch 3 ${setting}`).curves, {}, setting);
  t.deepEqual(parse('epoch 3 grad_acc 4 acc 0.5 train_acc_step 0.25 grad_loss 2 target_loss 1').curves, {
    acc: '3=0.5',
    train_acc_step: '3=0.25',
    grad_loss: '3=2',
    target_loss: '3=1',
  });
});

test('jobs that start their count again get a curve each', (t) => {
  const two = { loss: '1=9 2=8', '#2/loss': '1=7 2=6' };
  const cases = {
    'step 1 loss 9;step 2 loss 8;step 1 loss 7;step 2 loss 6': two,
    'epoch 1 loss 9;epoch 2 loss 8;epoch 1 loss 7;epoch 2 loss 6': two,
    'Epoch 1;step 1 loss 9;Epoch 2;step 2 loss 8;Epoch 1;step 1 loss 7;Epoch 2;step 2 loss 6': two,
    'step 1 loss 9;epoch 1 done;step 2 loss 8;epoch 2 done;step 1 loss 7;epoch 1 done;step 2 loss 6': two,
    'epoch 1 step 1 loss 9;epoch 2 step 1 loss 8;epoch 1 step 1 loss 7;epoch 2 step 1 loss 6': two,
    "{'epoch': 1, 'loss': 9};{'epoch': 2, 'loss': 8};{'epoch': 1, 'loss': 7}": {
      loss: 'null=9 null=8',
      '#2/loss': 'null=7',
    },
    'step 0 val_loss 5;step 1 loss 9;step 1 val_loss 4;step 0 val_loss 3;step 1 loss 7': {
      val_loss: '0=5 1=4',
      loss: '1=9',
      '#2/val_loss': '0=3',
      '#2/loss': '1=7',
    },
  };
  for (const [log, curves] of Object.entries(cases)) t.deepEqual(parse(log).curves, curves, log);

  const { state } = parse('step 1 loss 9;step 2 loss 8;step 1 loss 7');
  t.deepEqual(parse('step 2 loss 6;step 1 loss 5', state).curves, { '#2/loss': '2=6', '#3/loss': '1=5' });
});

test('ranks, epochs, evaluations and a step back are not taken for jobs', (t) => {
  for (const log of [
    'step 1 loss 9;step 1 loss 9;step 2 loss 8;step 2 loss 8',
    'step 1 loss 9;step 2 loss 8;step 3 loss 7;step 2 loss 8',
    'EPOCH 1:;batch 1 loss: 9;batch 2 loss: 8;EPOCH 2:;batch 1 loss: 7',
    'step 1 loss 9;step 2 loss 8;epoch 1 val_loss 5;step 1 loss 7',
    'step 1 loss 9;eval step 1 loss 5;eval step 2 loss 4;step 2 loss 8;eval step 1 loss 3',
    '  0%| | 0/2 [00:00<?, ?it/s];step 1 loss 9;step 2 loss 8;step 1 loss 7',
  ])
    t.notRegex(Object.keys(parse(log).curves).join(), /#|^$/, log);
});
