import test from 'ava';
import { paramDrafts } from '../../dist/curves/values.js';
import fc from 'fast-check';
import { Curves } from '../../dist/projections/history/metrics/curves.js';
import { MetricTable } from '../../dist/projections/history/metrics/rows.js';
import { headlineMetrics } from '../../dist/projections/reported/headline.js';
import { holdMetrics, lastMetrics } from '../../dist/projections/reported/latest.js';
import { parseSpoolLine } from '../../dist/protocol/spool-lines.js';

const metric = (step, values, more) => ({
  type: 'stage.metric',
  data: { stage: 's', launch: 1, step, values, ...more },
});
const numbered = (events) => events.map((event, index) => ({ ...event, seq: index + 1 }));

function rowsOf(events, { superseded = false } = {}) {
  return [...new MetricTable(numbered(events)).rows(numbered(events))]
    .filter((row) => row.superseded === superseded)
    .map(({ step, values }) => [step, Object.fromEntries(values)]);
}

function curvesOf(events) {
  const curves = new Curves();
  for (const event of numbered(events)) curves.see(event);
  return Object.fromEntries(curves.curves().map(({ name, standing }) => [name, standing.y]));
}

function heldOf(events) {
  const stage = { metrics: new Map() };
  for (const { data } of events) holdMetrics(stage, data);
  return lastMetrics(stage);
}

test('losses come before scores, settings, unknown names and timings', (t) => {
  const order = [
    'loss',
    'train/loss',
    'eval_loss',
    'val_acc',
    'kl_loss',
    'learning_rate',
    'tokens',
    'eval_runtime',
  ];

  t.deepEqual(headlineMetrics(order.toReversed()), order);
  t.deepEqual(headlineMetrics(['b', 'Loss/val', 'a', 'Loss/train'], 3), ['Loss/train', 'Loss/val', 'b']);
  t.deepEqual(headlineMetrics(['train/loss', 'train/train_loss', 'eval/loss'], 2), [
    'train/loss',
    'eval/loss',
  ]);
});

test('among 500 names, the loss is in the state and in the report', (t) => {
  const noise = Array.from({ length: 500 }, (_, index) => metric(1, { [`layer${index}/norm`]: index }));
  const events = [...noise, metric(1, { loss: 3 }), ...noise, metric(2, { loss: 2 })];

  t.is(heldOf(events).loss, 2);
  t.is(Object.keys(heldOf(events)).length, 64);
  t.deepEqual(curvesOf(events).loss, [3, 2]);
  t.is(Object.keys(curvesOf(events)).length, 200);
});

test('a name gets its writer only when several share it, and the state follows the latest trials', (t) => {
  const events = [
    metric(1, { loss: 1, lr: 5 }, { writer: 'runs/a' }),
    metric(1, { loss: 2 }, { writer: 'runs/a/val' }),
    metric(1, { acc: 3 }, { writer: 'runs/a/x/0' }),
    metric(1, { acc: 4 }, { writer: 'runs/a/x/1' }),
  ];
  const named = { loss: 1, lr: 5, 'val/loss': 2, '0/acc': 3, '1/acc': 4 };

  t.deepEqual(heldOf(events), named);
  t.deepEqual(rowsOf(events), [[1, named]]);
  t.deepEqual(Object.keys(curvesOf(events)), Object.keys(named));
  const trials = Array.from({ length: 100 }, (_, trial) =>
    metric(1, { loss: trial, x: 0 }, { writer: `t/${trial}` }),
  );
  t.like(heldOf(trials), { '99/loss': 99, '99/x': 0, '0/loss': undefined });
});

test('in whatever order the values come, each step is one row with all of them', (t) => {
  const reports = fc.uniqueArray(fc.tuple(fc.nat(6), fc.constantFrom('a', 'b', 'c')), { selector: String });
  fc.assert(
    fc.property(reports, (each) => {
      const expected = new Map();
      for (const [step, name] of each) expected.set(step, { ...expected.get(step), [name]: step });
      t.deepEqual(rowsOf(each.map(([step, name]) => metric(step, { [name]: step }))), [...expected]);
    }),
  );
});

test('an evaluation joins its step, also after a resume, and a second one replaces it', (t) => {
  const events = [
    metric(4, { loss: 2, epoch: 1 }),
    { type: 'launch.ended', data: { launch: 1 } },
    metric(4, { eval_loss: 3 }, { launch: 2 }),
    metric(8, { loss: 1, epoch: 2 }, { launch: 2 }),
    metric(8, { eval_loss: 2, epoch: 2 }, { launch: 2 }),
    metric(8, { eval_loss: 1.5, epoch: 2 }, { launch: 2 }),
  ];

  t.deepEqual(rowsOf(events), [
    [4, { loss: 2, epoch: 1, eval_loss: 3 }],
    [8, { loss: 1, epoch: 2, eval_loss: 1.5 }],
  ]);
  t.deepEqual(rowsOf(events, { superseded: true }), [[8, { eval_loss: 2 }]]);
});

test('no value is left out of a metric whose step does not tell its values apart', (t) => {
  for (const steps of [
    [0, 0, 0, 0, 0, 0],
    [1, 2, 3, 1, 2, 3, 1, 2, 3],
    [null, null],
  ]) {
    t.deepEqual(
      rowsOf(steps.map((step, loss) => metric(step, { loss }))),
      steps.map((step, loss) => [step, { loss }]),
    );
  }
});

test("a purge supersedes its own writer's earlier values from that step on", (t) => {
  const of = (writer, ...steps) => steps.map((step) => metric(step, { [writer]: step }, { writer }));
  const purge = { type: 'metrics.purged', data: { stage: 's', launch: 1, writer: 'a', step: 2 } };

  t.deepEqual(curvesOf([...of('a', 1, 2, 3, 4), ...of('b', 3), purge, ...of('a', 2, 3)]), {
    a: [1, 2, 3],
    b: [3],
  });
});

test('a params line is flattened and shortened, and an empty one is rejected', (t) => {
  const parse = (line) => parseSpoolLine(line, { stage: 's', launch: 1, offset: 9 }, {});
  const values = { lr: 0.1, model: { depth: 2, sizes: [1, 2] }, seed: null, note: 'x'.repeat(999) };

  t.deepEqual(parse(JSON.stringify({ type: 'params', values })).data.values, {
    lr: 0.1,
    'model.depth': 2,
    'model.sizes': '[1,2]',
    seed: null,
    note: `${'x'.repeat(199)}…`,
  });
  t.deepEqual(parse('{"type": "params", "clip": Infinity}').data.values, { clip: 'Infinity' });
  t.is(parse('{"type": "params"}').type, 'spool.rejected');
});

test('a hyper-parameter that is named as a password is masked, whatever it looks like', (t) => {
  const params = { 'db/password': 'correct horse', client_secret: 'abc', eos_token: '</s>' };

  const [{ data }] = paramDrafts({}, Object.entries(params), String);

  t.deepEqual(data.values, { 'db/password': '***', client_secret: '***', eos_token: '</s>' });
});
