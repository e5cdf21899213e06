import test from 'ava';
import { calibrationWindows } from '../../../../dist/recipes/campaign/rules/ladder.js';
import { splitMix64, unitDraw } from '../../../../dist/recipes/campaign/rules/random.js';
import { isValidated, learningRate, windowOrder } from '../../../../dist/recipes/campaign/rules/schedule.js';
import { near } from '../../../formats/helpers.js';

const upTo = (last) => Array.from({ length: last }, (_, index) => index + 1);

test("the generator gives SplitMix64's published outputs", (t) => {
  t.deepEqual([splitMix64(0n, 0), splitMix64(0n, 1)], [0xe220a8397b1dcdafn, 0x6e789e6aa1b965f4n]);
  t.is(unitDraw(0n, 0), 0xe220a8 / 2 ** 24);
});

test("without a seed, a step takes the next windows in turn, as upstream's ranks do", (t) => {
  t.is(
    upTo(3)
      .map(windowOrder({ windows_per_step: 3 }, 4))
      .join(' '),
    '0,1,2 3,0,1 2,3,0',
  );
});

test('with a seed, each epoch has its own order, whichever step is asked for first', (t) => {
  // From a Python rendering of what docs/campaigns.md says.
  const expected = [
    [0, 3],
    [4, 2],
    [1, 4],
    [3, 2],
    [0, 1],
  ];
  const windowsOf = windowOrder({ windows_per_step: 2, shuffle_seed: '7' }, 5);

  t.deepEqual(upTo(5).map(windowsOf), expected);
  t.deepEqual(upTo(5).reverse().map(windowsOf), expected.toReversed());
});

test('calibration takes the first windows of training, once each, and none that training leaves out', (t) => {
  const chosen = (steps, most) =>
    calibrationWindows(
      { steps, windows_per_step: 2, shuffle_seed: '7', quantiser: { calibration_windows: most } },
      5,
    );

  t.deepEqual(chosen(9, 3), [0, 3, 4]);
  t.deepEqual(chosen(9, 64), [0, 3, 4, 2, 1]);
  t.deepEqual(chosen(1, 64), [0, 3]);
});

test("the teacher's windows are interleaved evenly with the corpus's, and each kind has its own epochs", (t) => {
  const params = { steps: 4, windows_per_step: 3, generated: { windows: 5, share: 0.75 } };
  const shuffled = upTo(20).flatMap(windowOrder({ ...params, shuffle_seed: '7' }, 5));
  const teachers = shuffled.filter((window) => window >= 5);

  t.is(upTo(4).map(windowOrder(params, 2)).join(' '), '0,2,3 4,1,5 6,2,0 3,4,5');
  t.deepEqual(upTo(3).flatMap(windowOrder({ generated: { windows: 2, share: 1 } }, 0)), [0, 1, 0]);
  t.deepEqual(shuffled.filter((window) => window < 5).slice(0, 10), [0, 3, 4, 2, 1, 4, 3, 2, 0, 1]);
  t.deepEqual(teachers.slice(5, 10).sort(), [5, 6, 7, 8, 9]);
  t.notDeepEqual(teachers.slice(5, 10), teachers.slice(0, 5));
  t.deepEqual(calibrationWindows({ ...params, quantiser: { calibration_windows: 6 } }, 1), [0, 1, 2, 3, 4]);
});

test('the rate rises in a line, then falls along half a cosine towards its floor', (t) => {
  const rates = (schedule) =>
    upTo(5).map((step) => learningRate({ adam: { lr: 2 }, steps: 5, schedule }, step));

  const cosine = rates({ warmup_steps: 2, decay: 'cosine', final_lr_fraction: 0.2 });

  [1, 2, 2, 1.6, 0.8].forEach((rate, index) => near(t, cosine[index], rate, 1e-7));
  t.deepEqual(rates({ warmup_steps: 4, decay: 'none', final_lr_fraction: 0 }), [0.5, 1, 1.5, 2, 2]);
  t.deepEqual(rates(undefined), [2, 2, 2, 2, 2]);
});

test('validation is due before the first step, at each interval and after the last', (t) => {
  const due = (params) => [0, ...upTo(7)].filter((step) => isValidated({ steps: 7, ...params }, step));

  t.deepEqual([due({ validate_every: 3 }), due({})], [[0, 3, 6, 7], []]);
});
