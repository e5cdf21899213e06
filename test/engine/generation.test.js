import test from 'ava';
import { createNativeEngine } from '../../dist/recipes/campaign/engine/native.js';
import { assertNear, assertRefused, loadFixture, probabilitiesOf } from './support/driving.js';
import { generatedTokens, TOY, writeModel, writeToyWith } from './support/models.js';

const engine = createNativeEngine({ threads: 2 });

/** The same formula that the engine's score applies to the logits of a full pass. */
function negativeLogLikelihood(logits, target) {
  const maxLogit = Math.max(...logits);
  return (
    maxLogit +
    Math.log(logits.reduce((total, logit) => total + Math.exp(logit - maxLogit), 0)) -
    logits[target]
  );
}

for (const name of ['llama-untied', 'mistral-untied', 'qwen2-tied', 'qwen3-tied']) {
  const source = writeModel(loadFixture(name).geometry);
  const { vocab } = source.architecture;

  test(`${name}: token by token, the logits are those of a whole pass`, async (t) => {
    const model = await engine.loadFixed(source);
    const tokens = generatedTokens(vocab, 60);
    let total = 0;
    for (let length = 1; length < tokens.length; length++) {
      total += negativeLogLikelihood(await model.logitsAfter(tokens.slice(0, length)), tokens[length]);
    }
    // One f32 rounding of one logit would show as about 1e-7.
    assertNear(t, total, await model.scoreWindow(tokens), 1e-11);
  });

  test(`${name}: the KV cache does not change the logits when the text grows, repeats, shrinks or forks`, async (t) => {
    const model = await engine.loadFixed(source);
    const text = generatedTokens(vocab, 300);
    const forked = text.with(40, (text[40] + 1) % vocab);
    for (const tokens of [3, 55, 55, 256, 257, 300, 1, 70]
      .map((length) => text.slice(0, length))
      .concat([forked.slice(0, 71)])) {
      const fresh = await engine.loadFixed(source);
      t.deepEqual(
        await model.logitsAfter(tokens),
        await fresh.logitsAfter(tokens),
        `${tokens.length} tokens`,
      );
      await fresh.close();
    }
    const probability = (await probabilitiesOf(model, [text])).at(-vocab);
    assertNear(t, negativeLogLikelihood(await model.logitsAfter(text), 0), -Math.log(probability), 1e-6);
  });
}

test('generation refuses no tokens, out-of-vocabulary tokens, non-finite logits and a closed model', async (t) => {
  const model = await engine.loadFixed(writeToyWith('model.norm.weight', Array(4).fill(3.4e38)));
  await assertRefused(t, model.logitsAfter([]), 'input', 'no tokens');
  await assertRefused(t, model.logitsAfter([TOY.vocab]), 'input', 'token 8');
  await assertRefused(t, model.logitsAfter([1], new Float32Array(TOY.vocab - 1)), 'input', 'does not fit');
  await assertRefused(t, model.logitsAfter([1]), 'stage', 'not finite');
  await model.close();
  await t.throwsAsync(model.logitsAfter([1]), { message: /closed/ });
});
