/** The expected values are calculated by hand from the reports given. */
import test from 'ava';
import { forecastOf } from '../../dist/projections/history/forecast.js';
import { forecastText } from '../../dist/views/phrases.js';

const NOW = 1000;
const stage = (name, state, more) => ({
  name,
  state,
  launches: Number(state !== 'pending'),
  seconds: 0,
  progress: null,
  ...more,
});

/** `reports` are [second, done] of the stage that has progress, oldest first. The grace is 10 s. */
function predict({
  stages,
  reports = [],
  total = 100,
  limit = 1010,
  deadline = null,
  state = 'running',
  parallel = 1,
  recipe = null,
}) {
  const run = { state, stages, budget: { limit_seconds: limit, spent_seconds: 400, deadline } };
  const needsOf = (index) => (index === 0 || parallel > 1 ? [] : [stages[index - 1].name]);
  const plan = {
    parallel,
    recipe,
    stages: stages.map(({ name }, index) => ({ name, needs: needsOf(index), lane: null })),
  };
  const events = reports
    .map(([at, done]) => ({ at: at * 1000, data: { done, total, unit: 'step' } }))
    .reverse();
  const forecast = forecastOf(run, { plan, graceSeconds: 10, wall: NOW * 1000, reportsOf: () => events });
  return [forecast.fits, forecastText(run, forecast).text];
}

const TRAIN = stage('train', 'running', { progress: { total: 100 } });
/** Five seconds a step, and 60 steps to go. */
const STEADY = [
  [900, 20],
  [950, 30],
  [1000, 40],
];

test('a rate says whether the rest fits the budget, less its grace', (t) => {
  const given = { stages: [TRAIN], reports: STEADY };

  t.deepEqual(predict(given), [true, 'fits: about 5m00s to go, with 5m00s to spare']);
  t.deepEqual(predict({ ...given, limit: 705 }), [
    false,
    'will not fit: about 5m00s to go, but the budget allows 4m55s',
  ]);
  t.deepEqual(predict({ ...given, limit: null }), [null, 'about 5m00s to go']);
});

test("a deadline or the stage's own limit may come first", (t) => {
  const limited = { ...TRAIN, launch: { seconds: 200, seconds_left: 90, bound: 'limit' } };

  t.regex(
    predict({ stages: [TRAIN], reports: STEADY, deadline: (NOW + 70) * 1000 })[1],
    /not fit.* the deadline allows 1m00s$/,
  );
  t.regex(predict({ stages: [limited], reports: STEADY })[1], /not fit.* the stage's `limit` allows 1m30s$/);
});

test('it never says that a run fits while a stage has not been timed', (t) => {
  const given = { stages: [TRAIN, stage('score', 'pending')], reports: STEADY };

  t.deepEqual(predict(given), [null, 'at least 5m00s to go, which leaves 5m00s for 1 stage not yet timed']);
  t.regex(predict({ ...given, limit: 500 })[1], /^will not fit: at least 5m00s to go/);
});

test('it never says that a run fits if a count has restarted before, and may again', (t) => {
  t.deepEqual(predict({ stages: [TRAIN], reports: [[800, 90], [850, 100], ...STEADY] }), [
    null,
    'at least 5m00s to go, which leaves 5m00s for 1 stage not yet timed',
  ]);
});

test('with no rate it says why it cannot tell', (t) => {
  const why = (given) => predict({ stages: [TRAIN], ...given }).join();

  t.is(why({ stages: [stage('train', 'running')] }), ',cannot tell: train has reported no progress');
  t.is(why({ reports: [[990, 5]] }), ',cannot tell: train has no rate yet');
  t.is(
    why({
      reports: [
        [400, 5],
        [410, 6],
      ],
    }),
    ',cannot tell: train has reported no progress for 9m50s',
  );
  t.is(
    why({ stages: [{ ...TRAIN, progress: { total: null } }], reports: STEADY, total: null }),
    ',cannot tell: train reports no total',
  );
});

test('a pause is not a stall, and the forecast names what it assumes', (t) => {
  const stages = [{ ...TRAIN, state: 'interrupted' }];

  t.deepEqual(
    predict({
      stages,
      state: 'paused',
      reports: [
        [400, 30],
        [450, 40],
      ],
    }),
    [true, 'fits: about 5m00s to go, with 5m00s to spare, if it resumes where it stopped'],
  );
});

test('the stages of an `each` are judged by those that are sealed, in turn or side by side', (t) => {
  const sealed = [100, 140].map((seconds) => stage(`fold[${seconds}]`, 'sealed', { seconds }));
  const running = stage('fold[a]', 'running', { launch: { seconds: 60 } });
  const stages = [...sealed, running, ...['b', 'c', 'd'].map((name) => stage(`fold[${name}]`, 'pending'))];

  t.regex(predict({ stages })[1], /^fits: about 7m00s to go.*if the stages of an `each` take equally long$/);
  t.regex(predict({ stages, recipe: 'experiment' })[1], /^cannot tell/);
  t.regex(predict({ stages, parallel: 2 })[1], /^fits: about 3m30s to go/);
});
