import test from 'ava';
import { Windows } from '../../../../dist/recipes/campaign/data/windows.js';
import { scoreWindows } from '../../../../dist/recipes/campaign/inference/perplexity.js';
import { near, refuses } from '../../../formats/helpers.js';

/** Scores two windows with a model whose loss is `lossOf(tokens)`, and lists all that was asked of it. */
function scoring(known, lossOf) {
  const calls = [];
  const scorer = { scoreWindow: async (tokens) => lossOf(tokens), close: async () => calls.push('close') };
  const score = scoreWindows({
    windows: new Windows(Uint32Array.of(0, 2, 1, 2, 0, 1), 3),
    known,
    load: async () => calls.push('load') && scorer,
    onWindow: (index) => calls.push(index),
  });
  return { score, calls };
}

/** The logits are always 0, 1 and 2. */
const fixedLogits = (tokens) => 2 * Math.log(1 + Math.E + Math.E ** 2) - tokens[1] - tokens[2];

test("a window's first token is not scored, as in upstream's worked example", async (t) => {
  const score = await scoring([], fixedLogits).score;

  t.is(score.token_count, 4);
  near(t, score.negative_log_likelihood, 5.63042385777752, 1e-12);
  near(t, score.perplexity, 4.08616126963049, 1e-12);
});

test('scoring continues from the first unknown window, to the same bits', async (t) => {
  const resumed = scoring([fixedLogits([0, 2, 1])], fixedLogits);

  t.deepEqual(await resumed.score, await scoring([], fixedLogits).score);
  t.deepEqual(resumed.calls, ['load', 1, 'close']);
});

test('with every window known, no model is loaded', async (t) => {
  const { score, calls } = scoring([2 * Math.LN2, 2 * Math.LN2], fixedLogits);

  near(t, (await score).perplexity, 2, 1e-15);
  t.deepEqual(calls, []);
});

for (const loss of [-0.5, NaN]) {
  test(`a loss of ${loss} is refused before it is recorded`, async (t) => {
    const { score, calls } = scoring([], () => loss);

    await refuses(t, () => score, /window 0 has an impossible loss/, 'stage');

    t.deepEqual(calls, ['load', 'close']);
  });
}

test('a perplexity that overflows is refused', (t) =>
  refuses(t, () => scoring([], () => 1e4).score, /too large/, 'stage'));
