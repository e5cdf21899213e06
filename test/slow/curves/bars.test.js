import { appendFileSync } from 'node:fs';
import test from 'ava';
import { initialState, LogParser } from '../../../dist/curves/log/parser.js';
import { CurveWatch } from '../../../dist/daemon/curves/watch.js';
import { launchFiles } from '../../../dist/platform/run-folder.js';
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
    t.deepEqual(parse(DRAWN[way]).curves, { 'printed loss': ALL }, way);
    t.deepEqual(parse(DRAWN[way]).progress, progress, way);
  }
  t.deepEqual(parse(DRAWN.skipping).curves, { 'printed loss': losses(2, 4, 6) });
});

test('bars of epochs count as one, apart from those of loading and validation', (t) => {
  const { curves, progress } = parse(DRAWN.epochs);

  t.deepEqual(progress, counting('step', 6));
  t.deepEqual(curves, {
    'printed loss': ALL,
    'printed/validation loss': [1, 2, 3, 4].map((step) => [step, 51 - step]),
  });
  t.deepEqual(parse(DRAWN.described).curves, { 'printed loss': ALL });
  t.is(parse(DRAWN.described).progress.at(-1), 'step 6/6');
});

test('an inner bar gives the curve, and its share of the outer step', (t) => {
  const { curves, progress } = parse(DRAWN.nested);

  t.deepEqual(curves, { 'printed loss': ALL });
  t.deepEqual(
    progress,
    [0, 0.33, 0.66, 1, 1.33, 1.66, 2].map((done) => `epoch ${done}/2`),
  );
});

test('the bar of a resumed script continues the steps', (t) => {
  const first = parse(DRAWN.cut_off);
  const second = parse(DRAWN.resumed, first.state);

  t.deepEqual(first.curves, { 'printed loss': losses(1, 2, 3, 4) });
  t.deepEqual(second.curves, { 'printed loss': losses(4, 5, 6) });
  t.deepEqual(second.progress, counting('step', 6, 3));
  t.deepEqual(parse(DRAWN.second_epoch, parse(DRAWN.epochs).state).curves['printed loss'], losses(4, 5, 6));
});

test('printed lines count only with a step or an epoch, and a loss or a score', (t) => {
  const cases = {
    'step 0: train loss 4.25, val loss 4.5, time 20ms': {
      'printed train_loss': [[0, 4.25]],
      'printed val_loss': [[0, 4.5]],
    },
    '[2026-01-05 10:00:01,120][__main__][INFO] - epoch=3 loss=nan acc=0.5': {
      'printed loss': [[3, NaN]],
      'printed acc': [[3, 0.5]],
    },
    'Epoch [1/2], Step [50/60], Loss: 2.5\nEpoch [2/2], Step [50/60], Loss: 1e-1': {
      'printed loss': [
        [50, 2.5],
        [110, 0.1],
      ],
    },
    'Train Epoch: 1 [640/60000 (1%)]\tLoss: 0.5': { 'printed loss': [[640, 0.5]] },
    "{'loss': '0.5', 'epoch': '1'}": { 'printed loss': [[null, 0.5]], 'printed epoch': [[null, 1]] },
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

  t.deepEqual(parse(line(3), parse(line(1) + line(2)).state).curves, { 'printed loss': [[170, 1]] });
});

test("an epoch's summary lands on the step that training has reached, and replaces no value of a bar", (t) => {
  const bar = (epoch, done) =>
    `\rEpoch ${epoch}/2:  50%|#| ${done}/3 [00:01<00:01, 1it/s${done > 0 ? `, loss=${1003 - 3 * epoch - done}` : ''}]`;
  const drawn = (epoch) => `${[0, 1, 2, 3].map((done) => bar(epoch, done)).join('')}\n`;
  const printed = (epoch) => `Epoch [${epoch}/2], Step [3/3], Loss: 1\n`;
  const summary = (epoch) => `Epoch ${epoch}: loss ${1000 - 3 * epoch}\n`;

  t.deepEqual(parse(drawn(1) + summary(1) + drawn(2) + summary(2)).curves, {
    'printed loss': ALL,
    'printed/per-epoch loss': losses(3, 6),
  });
  for (const steps of [drawn, printed]) {
    const first = parse(steps(1) + summary(1) + steps(2) + summary(2));
    const resumed = parse(`Resumed from ${summary(1)}${steps(2)}${summary(2)}`, first.state);
    t.deepEqual(first.curves['printed/per-epoch loss'], losses(3, 6));
    t.deepEqual(resumed.curves['printed/per-epoch loss'], losses(6));
  }
  t.deepEqual(parse(summary(1) + summary(2)).curves['printed loss'], [
    [1, 997],
    [2, 994],
  ]);
});

test('a number is given to the split and the name that its line says, at the step that it says', (t) => {
  const cases = {
    'epoch 1 | train | loss 0.5\nepoch 1 | valid | loss 0.7': '1 loss=0.5, 1 valid_loss=0.7',
    'Val Epoch: 1 Loss: 0.7\n[test] epoch 1 acc 0.9': '1 val_loss=0.7, 1 test_acc=0.9',
    'Epoch 1: train loss 5 acc 9 | val loss 6 acc 8': '1 train_loss=5, 1 acc=9, 1 val_loss=6, 1 val_acc=8',
    'test.py:12 step 3 (next eval at 9) loss 2': '3 loss=2',
    'step 4 policy loss 0.1 value loss 0.3': '4 policy_loss=0.1, 4 value_loss=0.3',
    'epoch 3 loss 0.5 (best loss 0.3), best val acc 9': '3 loss=0.5, 3 best_loss=0.3, 3 best_val_acc=9',
    'step 1,200/5,000 ppl 1,234.5': '1200 ppl=1234.5',
    "{'step': 2, 'loss': 0.5, 'teacher': {'loss': 0.9}}": '2 loss=0.5',
    'step 10k loss 1\nepoch 12.5 loss 1\nNamespace(epoch=10, aux_loss=0.5)': '',
    " 50%|#| 1/2 [00:01<00:01, 1it/s]\n{'loss': 1, 'epoch': 3}\nStep 2: loss = 20": '1 loss=1, 1 epoch=3',
  };
  for (const [log, expected] of Object.entries(cases)) {
    const found = Object.entries(parse(log).curves).flatMap(([key, points]) =>
      points.map(([step, value]) => `${step} ${key.split(' ')[1]}=${value}`),
    );
    t.is(found.join(', '), expected, log);
  }
});

test('a script that prints at every step is thinned ever more, but keeps its last value and its rare ones', (t) => {
  const lines = (from, nameOf = () => 'loss') =>
    Array.from({ length: 100 }, (_, index) => `step ${from + index} ${nameOf(index)} 1\n`).join('');
  const after = (pointCount, log) => {
    const parser = new LogParser({ ...initialState(), pointCount });
    parser.feed(log, String);
    return parser.take().points.map(({ step, values }) => `${step} ${values[0][0]}`);
  };

  t.is(after(9900, lines(0)).length, 100);
  t.is(after(19_900, lines(0)).length, 50);
  t.deepEqual(after(1e6, `step 1 val_loss 2\n${lines(0)}`), ['1 val_loss', '99 loss']);
  t.is(
    after(
      1e6,
      lines(0, (index) => `layer${index}_loss`),
    ).length,
    33,
  );
});

test('of a flood in the log, only the end is read', async (t) => {
  const flood = 'echo step 1 loss 3; truncate -s 100G /dev/stdout; echo; echo step 9 loss 2';
  const box = given(t, { stages: { train: { run: flood } } });

  t.is((await run(box)).status, 0);

  t.deepEqual((await curvesOf(box, 'train')).loss.at(-1), [9, 2]);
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
  t.is(box.events('stage.metric').filter(({ data }) => data.writer === 'printed').length, 6);
  t.deepEqual(box.status().stages[0].metrics, { reward: 2 });
  t.is(box.status().stages[0].progress.total, 9);
});

test('an old launch records each printed metric within two polls, and its progress less often', async (t) => {
  const box = given(t, { stages: { train: { run: waitFor('go') } } });
  await run(box, '--detach');
  await until(() => box.events('launch.started').length > 0);
  const state = box.reading((reader) => reader.stateOf(box.status().id));
  const plan = box.reading((reader) => reader.planOf(state.id));
  const [drafts, clock] = [[], { mono_ms: 0 }];
  const append = (_, added) => (state.events = drafts.push(...added));
  const watch = new CurveWatch({ run: state, plan, clock: () => clock, ledger: { append } });
  const recorded = (type) => drafts.filter((draft) => draft.type === type).length;
  state.events = 0;
  await watch.tend();
  clock.mono_ms = 3_600_000;

  for (let step = 1; step <= 4; step++) {
    appendFileSync(launchFiles(state, 1).log, `step ${step}/9 loss ${step}.5\n`);
    for (const sleepMs of [1000, 500]) {
      clock.mono_ms += sleepMs;
      await watch.tend();
    }
    t.is(recorded('stage.metric'), step);
  }

  t.is(recorded('stage.progress'), 1);
  clock.mono_ms += 1000;
  await watch.tend();
  t.is(drafts.findLast(({ type }) => type === 'stage.progress').data.done, 4);
});
