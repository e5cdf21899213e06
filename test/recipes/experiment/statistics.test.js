/** The expected values are SciPy's: stats.t.ppf and stats.ttest_rel(…).confidence_interval(). */
import test from 'ava';
import { comparePaired, criticalT } from '../../../dist/recipes/experiment/summary/statistics.js';

const isClose = (found, expected) => Math.abs(found - expected) < 1e-9;

test("critical values are Student's", (t) => {
  for (const [degrees, expected] of [
    [1, 12.706204736174694],
    [2, 4.302652729749462],
    [3, 3.1824463052837078],
    [10, 2.228138851986274],
    [127, 1.9788195347028539],
    [5000, 1.9604385517065073],
  ])
    t.true(isClose(criticalT(degrees), expected), `${degrees} degrees`);
});

test('the interval is that of the differences between pairs', (t) => {
  const { interval, difference } = comparePaired(
    [0, 0.5, 0.125, 0.5, 0, 1, 0.3125],
    [1, 0.5, 1, 0.3125, 0, 1, 1],
  );
  t.true(isClose(difference, 2.375 / 7));
  t.true(isClose(interval[0], -0.11812101624349763) && isClose(interval[1], 0.7966924448149262));
});

test('equal differences give no interval, even where rounding leaves them a spread', (t) => {
  t.is(comparePaired(Array(10).fill(0), Array(10).fill(1 / 3)).interval, null);
});

test('scores that are not paired are a defect', (t) => {
  t.throws(() => comparePaired([0, 1], [0, 1, 1]), { instanceOf: RangeError });
});
