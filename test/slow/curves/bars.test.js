import test from 'ava';
import { initialState, LogParser } from '../../../dist/curves/log/parser.js';
import { given, run, say, waitFor } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';
import { curvesOf, python } from './support.js';

const DRAWN = JSON.parse(python('bars.py'));
const losses = (...steps) => steps.map((step) => [step, 1000 - step]);
const ALL = losses(1, 2, 3, 4, 5, 6);

/** Parses a log one drawing at a time, each with a new parser that has only the stored state of the last. */
function parse(log, earlier) {
  let state = initialState(earlier);
  const [curves, progress] = [{}, []];
  for (const piece of [...log.split(/(?=\r)/), null]) {
    const parser = new LogParser(JSON.parse(JSON.stringify(state)));
    if (piece === null) parser.end();
    else parser.feed(piece, (text) => text);
    const taken = parser.take();
    for (const { writer, step, values } of taken.points)
      for (const [name, value] of values) (curves[`${writer} ${name}`] ??= []).push([step, value]);
    const shown = taken.progress && `${taken.progress.unit} ${taken.progress.done}/${taken.progress.total}`;
    if (shown && shown !== progress.at(-1)) progress.push(shown);
    ({ state } = parser);
  }
  return { curves, progress, state };
}

const counting = (unit, total, from = 0) =>
  [0, 1, 2, 3, 4, 5, 6].slice(from).map((done) => `${unit} ${done}/${total}`);

test('each value of a bar lands on its step, whether it is set before or after the bar moves', (t) => {
  for (const [way, progress] of [
    ['steps', counting('step', 6)],
    ['updated', counting('batch', 6)],
    ['endless', counting('step', null)],
  ]) {
    t.deepEqual(parse(DRAWN[way]).curves, { 'log loss': ALL }, way);
    t.deepEqual(parse(DRAWN[way]).progress, progress, way);
  }
  t.deepEqual(parse(DRAWN.skipping).curves, { 'log loss': losses(2, 4, 6) });
});

test('bars of epochs count as one, apart from those of loading and validation', (t) => {
  const { curves, progress } = parse(DRAWN.epochs);

  t.deepEqual(progress, counting('step', 6));
  t.deepEqual(curves, {
    'log loss': ALL,
    'log/validation loss': [1, 2, 3, 4].map((step) => [step, 51 - step]),
  });
  t.deepEqual(parse(DRAWN.described).curves, { 'log loss': ALL });
  t.is(parse(DRAWN.described).progress.at(-1), 'step 6/6');
});

test('an inner bar gives the curve, and its share of the outer step', (t) => {
  const { curves, progress } = parse(DRAWN.nested);

  t.deepEqual(curves, { 'log loss': ALL });
  t.deepEqual(
    progress,
    [0, 0.33, 0.66, 1, 1.33, 1.66, 2].map((done) => `epoch ${done}/2`),
  );
});

test('the bar of a resumed script continues the steps', (t) => {
  const first = parse(DRAWN.cut_off);
  const second = parse(DRAWN.resumed, first.state);

  t.deepEqual(first.curves, { 'log loss': losses(1, 2, 3, 4) });
  t.deepEqual(second.curves, { 'log loss': losses(4, 5, 6) });
  t.deepEqual(second.progress, counting('step', 6, 3));
  t.deepEqual(parse(DRAWN.second_epoch, parse(DRAWN.epochs).state).curves['log loss'], losses(4, 5, 6));
});

test('printed lines count only with a step or an epoch, and a loss or a score', (t) => {
  const cases = {
    'step 0: train loss 4.25, val loss 4.5, time 20ms': {
      'log train_loss': [[0, 4.25]],
      'log val_loss': [[0, 4.5]],
    },
    '[2026-01-05 10:00:01,120][__main__][INFO] - epoch=3 loss=nan acc=0.5': {
      'log loss': [[3, NaN]],
      'log acc': [[3, 0.5]],
    },
    'Epoch [1/2], Step [50/60], Loss: 2.5\nEpoch [2/2], Step [50/60], Loss: 1e-1': {
      'log loss': [
        [50, 2.5],
        [110, 0.1],
      ],
    },
    'Train Epoch: 1 [640/60000 (1%)]\tLoss: 0.5': { 'log loss': [[640, 0.5]] },
    "{'loss': '0.5', 'epoch': '1'}": { 'log loss': [[null, 0.5]], 'log epoch': [[null, 1]] },
    "loss: 0.5\nstep 3 of the setup took 2.5\n{'batch_size': 8, 'epoch': 1}": {},
    'Namespace(batch_size=8, epochs=3, aux_loss=0.1)\nbatch=8 label_smoothing_loss_weight=0.1': {},
  };
  for (const [log, curves] of Object.entries(cases)) t.deepEqual(parse(log).curves, curves, log);
});

test('printed steps are the progress of a script that has no bar', (t) => {
  const cases = {
    'step 3 loss 1\rstep 4/100 loss 1\repoch 1 val_loss 2': ['step 3/null', 'step 4/100'],
    'epoch 2/10 loss 1': ['epoch 2/10'],
    'Epoch [1/5], Step [50/60], Loss: 2\rEpoch [2/5], Step [50/60], Loss: 1': [
      'epoch 1 step 50/60',
      'step 110/300',
    ],
    [`${DRAWN.steps}\rstep 99 loss 1`]: counting('step', 6),
  };
  for (const [log, progress] of Object.entries(cases)) t.deepEqual(parse(log).progress, progress, log);
});

test('printed steps that start again in each epoch continue after a resume', (t) => {
  const line = (epoch) => `Epoch [${epoch}/9], Step [50/60], Loss: 1\n`;

  t.deepEqual(parse(line(3), parse(line(1) + line(2)).state).curves, { 'log loss': [[170, 1]] });
});

test('a script that prints at every step is thinned, but keeps its last value and its rare ones', (t) => {
  const lines = (from) =>
    Array.from({ length: 10_000 }, (_, index) => `step ${from + index} loss 1\n`).join('');

  const { curves } = parse(`${lines(0)}\rstep 1 val_loss 2\n${lines(10_000)}`);

  t.deepEqual([curves['log loss'].length, curves['log loss'].at(-1)], [10_100, [19_999, 1]]);
  t.deepEqual(curves['log val_loss'], [[1, 2]]);
});

test('a running stage shows its bar and curve, once each across a killed daemon, unless it reports its own', async (t) => {
  const cut = DRAWN.epochs.indexOf('\rEpoch 2/2');
  const own = `${say({ type: 'progress', done: 1, total: 9 })}; ${say({ type: 'metric', step: 1, reward: 2 })}`;
  const stages = {
    own: { run: `cat first; ${own}` },
    train: { run: `cat first; ${waitFor('go')}; cat rest` },
  };
  const box = given(t, { stages }, { first: DRAWN.epochs.slice(0, cut), rest: DRAWN.epochs.slice(cut) });

  await run(box, '--detach');
  await until(() => box.status().stages[1].metrics.loss === 997);
  t.deepEqual(box.status().stages[1].progress, { done: 3, total: 6, unit: 'step' });
  t.regex((await box.tritium('status', '.')).stdout, /step 3\/6, loss 997/);
  await box.killDaemon();
  box.write('go', '');
  t.is((await run(box)).status, 0);

  t.deepEqual((await curvesOf(box, 'train')).loss, ALL);
  t.is(box.events('stage.metric').filter(({ data }) => data.writer === 'log').length, 6);
  t.deepEqual(box.status().stages[0].metrics, { reward: 2 });
  t.is(box.status().stages[0].progress.total, 9);
});
