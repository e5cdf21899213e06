/** Sampled and live teachers, each compared with the dense one. */
import { readFileSync } from 'node:fs';
import test from 'ava';
import { createNativeEngine } from '../../dist/recipes/campaign/engine/native.js';
import {
  assertNear,
  assertRefused,
  loadFixture,
  lossesOf,
  probabilitiesOf,
  settingsOf,
  stateOf,
} from './support/driving.js';
import {
  generatedSteps,
  generatedTokens,
  generatedValues,
  scratchFile,
  TOY,
  uniform,
  writeModel,
  writeSparseTeacher,
  writeTeacher,
} from './support/models.js';

const engine = createNativeEngine();
const VOCAB = 37;

/** A model whose logits after token 0 are about these, and whose layer does nothing. */
function modelOf(logits) {
  const source = writeModel({ ...TOY, hidden: 1, vocab: logits.length, tiedHead: false }, (name, count) => {
    if (name === 'lm_head.weight') return Float32Array.from(logits);
    return new Float32Array(count).fill(name.includes('_proj') ? 0 : 1);
  });
  return engine.loadFixed(source);
}

/** For each token of each window, its `[token, weight]` pairs. */
async function samplesOf(model, windows, entries) {
  const path = scratchFile();
  await model.writeSamples(windows, entries, { path, offset: 3 });
  const bytes = readFileSync(path).subarray(3);
  const pair = (index) => [bytes.readUInt32LE(8 * index), bytes.readFloatLE(8 * index + 4)];
  return Array.from({ length: bytes.length / 8 / entries }, (_, row) =>
    Array.from({ length: entries }, (_, entry) => pair(row * entries + entry)),
  );
}

const afterZero = (draws) => draws.map((draw) => ({ tokens: [0], draws: [draw] }));
const spread = (factor) => uniform('logits', VOCAB).map((value) => factor * value);

const DISTRIBUTIONS = {
  flat: spread(0),
  gentle: spread(1),
  peaked: spread(8),
  'nearly certain': spread(60),
  tied: spread(2).map(Math.round),
  'mostly impossible': spread(1).map((logit, token) => (token % 9 === 4 ? logit : -500)),
};

for (const [name, logits] of Object.entries(DISTRIBUTIONS)) {
  test(`samples of a ${name} distribution sum to one, and average to it`, async (t) => {
    const GRID = 400;
    const model = await modelOf(logits);
    const probabilities = await probabilitiesOf(model, [[0]]);
    const grid = Array.from({ length: GRID }, (_, index) => (index + 0.5) / GRID);

    for (const entries of [1, 4, 11, VOCAB - 1, VOCAB, VOCAB + 5]) {
      const rows = await samplesOf(model, afterZero([0, 1 - 2 ** -53, ...grid]), entries);
      const used = Math.min(entries, probabilities.filter((p) => p > 0).length);
      const isValid = (row) =>
        Math.abs(row.reduce((total, [, weight]) => total + weight, 0) - 1) < 1e-6 &&
        row
          .slice(0, used)
          .every(([token, weight], entry) => weight > 0 && (entry === 0 || token > row[entry - 1][0])) &&
        row.slice(used).every(([token, weight]) => token === 0 && weight === 0);
      t.is(
        rows.find((row) => !isValid(row)),
        undefined,
        `${entries} entries`,
      );

      const means = new Float64Array(VOCAB);
      for (const [token, weight] of rows.slice(2).flat()) means[token] += weight / GRID;
      // A token's share of the grid is off by at most one point, and a sample weighs at most 1 / entries.
      const worst = Math.max(...means.map((mean, token) => Math.abs(mean - probabilities[token])));
      assertNear(t, worst, 0, 1.001 / entries / GRID, `${entries} entries`);
    }
  });
}

test('likely tokens keep their probability, and the draw selects the rest', async (t) => {
  // With three entries t is 0.25, so a draw of 0.3 samples at 0.075 and 0.325.
  const model = await modelOf([0.05, 0.5, 0.2, 0.05, 0.1, 0.1].map(Math.log));
  const rows = await samplesOf(model, afterZero([0.3, 0.1]), 3);
  const rounded = rows.map((row) => row.map(([token, weight]) => `${token}:${weight.toFixed(4)}`).join(' '));
  t.deepEqual(rounded, ['1:0.5000 2:0.2500 4:0.2500', '0:0.2500 1:0.5000 3:0.2500']);
});

test('windows have the same samples together as alone, on any kernels and threads', async (t) => {
  const source = writeModel({ ...TOY, vocab: VOCAB });
  const windows = [100, 100, 100, 7, 300].map((length, index) => ({
    tokens: generatedTokens(VOCAB, length, index),
    draws: Array.from(uniform(`draws ${index}`, length), (value) => (value + 1) / 2),
  }));
  const plain = await createNativeEngine({ instructionSet: 'reference', threads: 1 }).loadFixed(source);
  const alone = await Promise.all(windows.map((window) => samplesOf(plain, [window], 5)));
  t.deepEqual(
    await samplesOf(await createNativeEngine({ threads: 3 }).loadFixed(source), windows, 5),
    alone.flat(),
  );
});

test('sampling refuses a bad draw, too few draws and no entries', async (t) => {
  const model = await modelOf([0, 0]);
  for (const draw of [1, -0.1, NaN])
    await assertRefused(t, samplesOf(model, afterZero([draw]), 1), 'input', 'draws[0]');
  await assertRefused(t, samplesOf(model, [{ tokens: [0, 1], draws: [0] }], 1), 'input', 'one draw for each');
  await assertRefused(t, samplesOf(model, afterZero([0]), 0), 'input', 'entries');
});

test('a live teacher of another shape gives the bits of its dense cache', async (t) => {
  const source = writeModel(loadFixture('qwen2-tied').geometry);
  const model = writeModel(loadFixture('qwen3-untied').geometry, (name, count) =>
    generatedValues(`the teacher's ${name}`, count),
  );
  const fixed = await engine.loadFixed(model);
  // Longer than a batch of logits.
  const common = { seqLen: 131, windowsPerStep: 2 };
  const windows = [1, 2].map((number) => generatedTokens(source.architecture.vocab, common.seqLen, number));

  async function outcomeOf(teacher, cacheOf) {
    const student = await engine.loadStudent(source, settingsOf({ ...common, teacher }));
    const inputs = await Promise.all(
      windows.map(async (tokens) => ({ tokens, teacher: await cacheOf(tokens) })),
    );
    const losses = await lossesOf(
      student,
      [1, 2].map((step) => ({ step, lr: 0.01, windows: inputs })),
    );
    return {
      losses,
      state: Object.values(await stateOf(student, source.architecture)).map(({ buffer }) =>
        Buffer.from(buffer).toString('base64'),
      ),
    };
  }

  t.deepEqual(
    await outcomeOf({ kind: 'live', model }, () => null),
    await outcomeOf({ kind: 'dense' }, async (tokens) =>
      writeTeacher(await probabilitiesOf(fixed, [tokens])),
    ),
  );
});

test('a live teacher needs the vocabulary of its student, and no cache', async (t) => {
  const live = (geometry) =>
    settingsOf({ seqLen: 2, teacher: { kind: 'live', model: writeModel(geometry) } });
  await assertRefused(
    t,
    engine.loadStudent(writeModel(TOY), live({ ...TOY, vocab: 9 })),
    'input',
    'vocabulary of 9',
  );
  const student = await engine.loadStudent(writeModel(TOY), live(TOY));
  await assertRefused(t, lossesOf(student, generatedSteps(TOY.vocab, 2, 1)), 'input', 'step 1', 'live');
});

test('a sparse window is refused for an out-of-vocabulary token, a bad weight or a wrong digest', async (t) => {
  const student = await engine.loadStudent(
    writeModel(TOY),
    settingsOf({ seqLen: 1, teacher: { kind: 'sparse', entries: 2 } }),
  );
  const take = (teacher) => lossesOf(student, [{ step: 1, lr: 0, windows: [{ tokens: [1], teacher }] }]);
  const valid = writeSparseTeacher([0, 7], [0.5, 0.5]);

  await assertRefused(t, take(writeSparseTeacher([0, 8], [1, 0])), 'input', 'step 1', 'token 8');
  for (const weight of [-0.5, NaN, Infinity]) {
    await assertRefused(t, take(writeSparseTeacher([0, 7], [0.5, weight])), 'input', 'step 1', 'weight');
  }
  await assertRefused(
    t,
    take({ ...valid, digest: writeSparseTeacher([0, 6], [0.5, 0.5]).digest }),
    'altered',
    'step 1',
  );
  await assertRefused(t, take(null), 'input', 'step 1', 'no cached window');
  t.is((await take(valid)).length, 1);
});
