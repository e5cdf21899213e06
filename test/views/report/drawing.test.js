// The pure parts of a report, on histories that would take too long to run.
import test from 'ava';
import fc from 'fast-check';
import { Curves } from '../../../dist/projections/history/metrics/curves.js';
import { Timeline } from '../../../dist/projections/history/timeline.js';
import { experimentResults } from '../../../dist/recipes/experiment/rules/results.js';
import { layOutGraph } from '../../../dist/views/report/ancestry.js';
import { curvesByName } from '../../../dist/views/report/metrics.js';
import { TimeScale } from '../../../dist/views/report/time-scale.js';
import { bucketed } from '../../../web/points.js';

const metric = (launch, step, values, stage = 'train') => ({
  type: 'stage.metric',
  data: { stage, launch, step, values },
});
const steps = (from, count) => Array.from({ length: count }, (_, index) => from + index);

function curvesOf(events, mostPoints) {
  const curves = new Curves(mostPoints);
  for (const event of events) curves.see(event);
  return curves;
}

test('after any resumes, the current steps are those that a rewound list would hold', (t) => {
  const launches = fc.array(fc.tuple(fc.nat(20), fc.integer({ min: 1, max: 10 })), { minLength: 1 });
  fc.assert(
    fc.property(launches, (stretches) => {
      let expected = [];
      const events = stretches.flatMap(([from, count], index) => {
        const reported = steps(from, count).map((step) => [step, index]);
        expected = [...expected.filter(([step]) => step < from), ...reported];
        return reported.map(([step]) => metric(index + 1, step, { loss: index }));
      });
      const [{ standing, superseded }] = curvesOf(events).curves();
      t.deepEqual(
        standing.x.map((x, index) => [x, standing.y[index]]),
        expected,
      );
      t.is(superseded.flatMap(({ x }) => x).length, events.length - expected.length);
    }),
  );
});

test('a thinned curve is bounded and even, and keeps its spike, its dip and its NaN', (t) => {
  const odd = { 17: 50, 9001: -50, 15_000: 'NaN' };
  const events = steps(0, 20_000).map((step) => metric(1, step, { loss: odd[step] ?? Math.sin(step) }));

  const [{ standing, reported, kept }] = curvesOf(events, 1000).curves();

  t.is(reported, 20_000);
  t.true(kept > 400 && kept <= 1000);
  t.deepEqual(
    [17, 9001, 15_000].map((step) => standing.y[standing.x.indexOf(step)]),
    [50, -50, NaN],
  );
  t.true(Math.abs(standing.x.filter((x) => x < 10_000).length - kept / 2) <= 2);
});

test('a stage that invents names cannot grow a report without end', (t) => {
  const curves = curvesOf(steps(0, 1000).map((step) => metric(1, step, { [`name${step}`]: 1 })));

  t.is(curves.curves().length, 200);
  t.true(curves.overflowed);
});

test('stages that continue one another make one curve, and a sweep makes several', (t) => {
  const stagesOf = (secondFrom) => {
    const events = [metric(1, 1, { loss: 1 }, 'train[a]'), metric(2, secondFrom, { loss: 2 }, 'train[b]')];
    return curvesByName(curvesOf(events).curves())
      .get('loss')
      .map(({ stage }) => stage);
  };

  t.deepEqual(stagesOf(2), ['train']);
  t.deepEqual(stagesOf(1), ['train[a]', 'train[b]']);
});

test('buckets keep the extremes and the mean, and come apart into single points when zoomed', (t) => {
  const points = { x: Float64Array.from(steps(0, 8)), y: Float64Array.of(1, 9, 2, 4, NaN, 3, 3, 6) };

  t.like(bucketed(points, { from: 0, to: 7 }, 2), {
    mean: [4, 4],
    min: [1, 3],
    max: [9, 6],
    notFinite: [6],
  });
  t.like(bucketed(points, { from: 2, to: 4 }, 10), { x: [1, 2, 3, 4, 5], mean: [9, 2, 4, null, 3] });
});

function timelineOf(history, isJob = false) {
  const timeline = new Timeline(() => isJob);
  const opening = [
    [0, 'attempt.started', { attempt: 1 }],
    [0, 'launch.started', { role: 'stage', name: 'train' }],
  ];
  for (const [at, type, data] of [...opening, ...history])
    timeline.see({ at, type, data: { launch: 1, ...data } });
  return timeline;
}

const renewal = (at) => [
  [at, 'attempt.ended', { outcome: 'interrupted', failure: null }],
  [at, 'attempt.started', { attempt: 2 }],
];

test('a crash is dated by the last sign of life, though its lines are read and its time is charged later', (t) => {
  const { incidents, launches } = timelineOf([
    [5000, 'budget.tick'],
    [10_000, 'budget.tick'],
    [11_000, 'stage.progress'],
    [14_000, 'stage.metric'],
    [14_001, 'budget.tick'],
    [14_001, 'launch.ended', { cause: 'lost', duration_ms: 14_000 }],
    ...renewal(14_002),
    [14_003, 'stage.interrupted', { by: 'crash' }],
  ]);

  t.deepEqual(incidents, [{ at: 11_000, kind: 'crash', text: 'Attempt 1 crashed during train.' }]);
  t.like(launches.get(1), { outcome: 'crashed', to: 11_000, chargedTo: 14_000 });
});

test('a stage that outlives its daemon is not shown as crashed, and nor is a preempted job', (t) => {
  const adopted = timelineOf([
    ...renewal(900),
    [2000, 'launch.ended', { cause: 'exit', duration_ms: 2000 }],
    [2000, 'stage.sealed'],
  ]);
  const preempted = timelineOf(
    [
      [700, 'job.started', { started_at: 600 }],
      [900, 'launch.ended', { cause: 'stopped', duration_ms: 200 }],
      [900, 'stage.interrupted', { by: 'scheduler' }],
      ...renewal(900),
    ],
    true,
  );

  t.like(adopted.launches.get(1), { outcome: 'sealed', from: 0, to: 2000 });
  t.like(adopted.incidents, [{ kind: 'crash', at: 0 }]);
  t.like(preempted.launches.get(1), { outcome: 'preempted', submitted: 0, from: 600, to: 800 });
  t.deepEqual(
    preempted.incidents.map(({ kind }) => kind),
    ['stop'],
  );
});

test("a weekend's pause takes little of a timeline, and has no tick in it", (t) => {
  const [hour, monday] = [3_600_000, 60 * 3_600_000];
  const scale = new TimeScale([0, monday].map((from) => ({ from, to: from + hour })));

  t.deepEqual([scale.position(0), scale.position(monday + hour)], [0, 1]);
  t.true(scale.position(monday) - scale.position(hour) < 0.1);
  t.deepEqual(
    scale.ticks().map(({ at }) => at / hour),
    [0, 0.5, 1, 60.5, 61],
  );
});

test('a diamond of stages takes two lanes, and an implied need takes none', (t) => {
  const needs = { a: [], b: ['a'], c: ['a'], d: ['a', 'b', 'c'] };

  t.deepEqual(layOutGraph(Object.keys(needs).map((name) => ({ name, needs: needs[name] }))), [
    { lane: 0, joining: [], passing: [], continues: true },
    { lane: 1, joining: [0], passing: [0], continues: true },
    { lane: 0, joining: [0], passing: [1], continues: true },
    { lane: 0, joining: [0, 1], passing: [], continues: false },
  ]);
});

test("an experiment's suite has a score only once every seed is in", (t) => {
  const params = { plan: { checkpoint_steps: [1] }, protocol: { seeds: { dev: [1, 2], test: [3] } } };
  const records = [
    ['agent', 1],
    ['agent', 2],
    ['math', 4],
    ['math', 0],
  ].map(([kind, total]) => ({
    stage: 'evaluate[step1-dev]',
    kind: 'report',
    data: { kind, total, count: 4 },
  }));

  t.deepEqual(experimentResults(params, records.slice(0, 3)), []);
  t.like(experimentResults(params, records), [{ split: 'dev', model: 1, agent: 3 / 8, math: 4 / 8 }]);
});
