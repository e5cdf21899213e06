import test from 'ava';
import { createNativeEngine } from '../../dist/recipes/campaign/engine/native.js';
import { assertNear, probabilitiesOf } from './support/driving.js';
import { generatedTokens, TOY, writeModel } from './support/models.js';

const engine = createNativeEngine();
const VOCAB = 40;
const source = writeModel({ ...TOY, hidden: 16, intermediate: 24, headDim: 8, vocab: VOCAB });
// More than one chunk of logits.
const tokens = generatedTokens(VOCAB, 150);

async function rowsOf(options) {
  const all = await probabilitiesOf(await engine.loadFixed(source, options), [tokens]);
  return tokens.slice(1).map((_, position) => [...all.subarray(position * VOCAB, (position + 1) * VOCAB)]);
}

test("a pair's sums follow from the two models' probabilities", async (t) => {
  const [found, expected] = [await rowsOf({ naivePlanes: 1 }), await rowsOf({})];
  const total = (term) => expected.reduce((sum, row, at) => sum + term(found[at], row, tokens[at + 1]), 0);
  const top = (row) => row.indexOf(Math.max(...row));

  const sums = await (await engine.loadPair(source, source, { naivePlanes: 1 })).compareWindow(tokens);

  const divergence = total((q, p) => p.reduce((sum, each, id) => sum + each * Math.log(each / q[id]), 0));
  const agreements = total((q, p) => Number(top(q) === top(p)));
  t.true(divergence > 0.1 && agreements > 0 && agreements < tokens.length - 1);
  assertNear(t, sums.divergence, divergence, 1e-4);
  t.is(sums.agreements, agreements);
  assertNear(t, sums.loss, -total((q, p, next) => Math.log(q[next])), 1e-4);
  assertNear(t, sums.referenceLoss, -total((q, p, next) => Math.log(p[next])), 1e-4);
});

test('a model does not diverge from itself, and cannot be compared over another vocabulary', async (t) => {
  const same = await engine.loadPair(source, source);
  const unlike = await engine.loadPair(source, writeModel(TOY));

  t.like(await same.compareWindow(tokens), { divergence: 0, agreements: tokens.length - 1 });
  await t.throwsAsync(unlike.compareWindow([1, 2]), { message: /vocabularies differ/ });
});
