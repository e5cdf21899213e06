import test from 'ava';
import { createNativeEngine, instructionSets } from '../../dist/recipes/campaign/engine/native.js';
import { unitDraw } from '../../dist/recipes/campaign/rules/random.js';
import { assertRefused, loadFixture, probabilitiesOf } from './support/driving.js';
import { TOY, writeModel, writeToyWith } from './support/models.js';

/** More than one panel of keys, and not a whole number of them. */
const LENGTH = 53;
const WINDOWS = 5;
const drawOf = (window, position) => unitDraw(BigInt(window), position);

async function write(engine, source, batch) {
  const sampler = await engine.loadSampler(source, { seqLen: LENGTH, windows: WINDOWS });
  const windows = Array.from({ length: WINDOWS }, (_, window) => [window]);
  for (let first = 0; first < WINDOWS; first += batch) {
    const part = windows.slice(first, first + batch);
    for (let position = 0; position + 1 < LENGTH; position++) {
      const tokens = part.map((window) => window[position]);
      const draws = part.map((_, index) => drawOf(first + index, position));
      const sampled = await sampler.sampleNext({ first, position, tokens, draws });
      part.forEach((window, index) => window.push(sampled[index]));
    }
  }
  await sampler.close();
  return windows;
}

for (const name of ['qwen2-tied', 'qwen3-untied', 'mistral-untied', 'smollm3-tied']) {
  test(`${name}: the draws choose from a whole pass's probabilities, for any batch, threads and kernels`, async (t) => {
    const source = writeModel(loadFixture(name).geometry);
    const { vocab } = source.architecture;
    const engine = createNativeEngine({ threads: 1 });

    const windows = await write(engine, source, WINDOWS);

    const probabilities = await probabilitiesOf(await engine.loadFixed(source), windows);
    const expected = windows.map((tokens, window) =>
      tokens.slice(1).map((_, position) => {
        let running = 0;
        const start = (window * LENGTH + position) * vocab;
        return probabilities
          .slice(start, start + vocab)
          .findIndex((p) => (running += p) > drawOf(window, position));
      }),
    );
    t.deepEqual(
      windows.map((tokens) => tokens.slice(1)),
      expected,
    );
    for (const [index, instructionSet] of instructionSets().entries()) {
      const other = createNativeEngine({ threads: index === 0 ? 3 : 1, instructionSet });
      t.deepEqual(await write(other, source, index === 0 ? 3 : 4), windows, instructionSet);
    }
  });
}

test('a sampler refuses steps out of order, unknown tokens, non-finite logits and a closed model', async (t) => {
  const source = writeToyWith('model.norm.weight', Array(4).fill(3.4e38));
  const sampler = await createNativeEngine({ threads: 1 }).loadSampler(source, { seqLen: 4, windows: 1 });
  const next = (change) =>
    sampler.sampleNext({ first: 0, position: 0, tokens: [1], draws: [0.5], ...change });

  await assertRefused(t, next({ position: 1 }), 'input', 'no batch has begun');
  await assertRefused(t, next({ draws: [] }), 'input', 'does not follow');
  await assertRefused(t, next({ position: 2 }), 'input', 'does not follow');
  await assertRefused(t, next({ tokens: [TOY.vocab] }), 'input', 'token 8');
  await assertRefused(t, next(), 'stage', 'not finite');
  await sampler.close();
  await t.throwsAsync(next(), { message: /closed/ });
});
