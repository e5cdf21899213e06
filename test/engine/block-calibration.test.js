import { readFileSync } from 'node:fs';
import test from 'ava';
import { createNativeEngine, instructionSets } from '../../dist/recipes/campaign/engine/native.js';
import { GRIDS, quantisedBy, readBlocks, weightsOf } from './support/blocks.js';
import { calibrationWindows, correlatedValuesOf, divergence } from './support/calibrating.js';
import { assertRefused } from './support/driving.js';
import { EMBEDDING, generatedValues, matricesOf, scratchFile, writeModel } from './support/models.js';

const GEOMETRY = { layers: 1, hidden: 64, intermediate: 320, vocab: 59, heads: 4, kvHeads: 1, headDim: 16 };
const LENGTH = 23;
const DOWN = 'model.layers.0.mlp.down_proj.weight';
const engine = createNativeEngine({ threads: 1 });

async function observed(source, { on = engine, windows = 24, compute = 'exact' } = {}) {
  const calibrator = await on.loadCalibrator(source, { seqLen: LENGTH, compute });
  await calibrator.observe(calibrationWindows(source.architecture.vocab, LENGTH, windows));
  return calibrator;
}

function arraysOf({ architecture, tensors }) {
  return matricesOf(architecture).map((matrix) => readBlocks(matrix, tensors[matrix.name]));
}

const correlatedValues = correlatedValuesOf(GEOMETRY);

test('on every grid, the divergence is about what the damages predict, and falls with more bits', async (t) => {
  const source = writeModel({ ...GEOMETRY, tiedHead: false }, correlatedValues);
  const types = ['Q2_0', 'Q2_K', 'Q3_K', 'IQ4_XS', 'IQ4_NL', 'Q4_K', 'Q6_K', 'Q8_0'];
  const calibrator = await observed(source);
  const damages = [];
  for (const matrix of matricesOf(source.architecture).keys()) {
    damages.push(
      await calibrator.estimateDamage(
        matrix,
        types.map((type) => GRIDS[type]),
      ),
    );
  }

  const reached = {};
  for (const [index, type] of types.entries()) {
    reached[type] = await divergence(
      engine,
      source,
      await quantisedBy(calibrator, source, () => GRIDS[type]),
      LENGTH,
    );
    const ratio = damages.reduce((total, each) => total + each[index], 0) / reached[type];
    t.log(type, reached[type], ratio);
    t.true(ratio > 0.5 && ratio < 3, `${type}: the damage is ${ratio} times the divergence`);
  }
  for (const [coarse, fine] of [
    ['Q2_K', 'Q3_K'],
    ['Q3_K', 'IQ4_XS'],
    ['Q4_K', 'Q6_K'],
    ['Q6_K', 'Q8_0'],
  ]) {
    t.true(reached[fine] < reached[coarse] / 2, `${fine}: ${reached[fine]}; ${coarse}: ${reached[coarse]}`);
  }
});

test('error feedback beats the nearest codes under the best of many scales', async (t) => {
  const source = writeModel(GEOMETRY, correlatedValues);
  const { levels } = GRIDS.Q2_0;
  const roundedWith = (block, step) =>
    block.map((value) => step * Math.max(levels[0], Math.min(levels.at(-1), Math.round(value / step))));
  const plain = writeModel(GEOMETRY, (name, count) => {
    const values = correlatedValues(name, count);
    for (let first = 0; first < count && !name.endsWith('norm.weight'); first += 64) {
      const block = values.subarray(first, first + 64);
      const largest = Math.max(...block.map(Math.abs));
      const errorOf = (rounded) =>
        rounded.reduce((total, value, index) => total + (value - block[index]) ** 2, 0);
      const tries = [1.25, 1.5, 1.75, 2, 2.5].flatMap((reach) =>
        [1, -1].map((sign) => roundedWith(block, (sign * largest) / reach)),
      );
      block.set(tries.reduce((best, rounded) => (errorOf(rounded) < errorOf(best) ? rounded : best)));
    }
    return values;
  });

  const model = await quantisedBy(await observed(source), source, () => GRIDS.Q2_0);

  const [ours, theirs] = [
    await divergence(engine, source, model, LENGTH),
    await divergence(engine, source, plain, LENGTH),
  ];
  t.log(ours, theirs);
  t.true(ours < 0.7 * theirs, `${ours} against ${theirs}`);
});

test('a column of outliers is scaled down, and its norm or its unit makes up for it', async (t) => {
  const [NORM, GATE] = ['post_attention_layernorm', 'mlp.gate_proj'].map(
    (name) => `model.layers.0.${name}.weight`,
  );
  const widths = { [GATE]: GEOMETRY.hidden, [DOWN]: GEOMETRY.intermediate };
  const valuesOf = (name, count) =>
    correlatedValues(name, count).map((value, index) => (index % widths[name] === 5 ? 16 * value : value));
  const source = writeModel(GEOMETRY, valuesOf);

  const model = await quantisedBy(await observed(source), source, () => GRIDS.Q8_0);

  for (const [index, matrix] of matricesOf(source.architecture).entries()) {
    if (!(matrix.name in widths)) continue;
    const weights = weightsOf(matrix, GRIDS.Q8_0, arraysOf(model)[index]);
    const peakOf = (values) => Math.max(...values.map(Math.abs));
    t.true(peakOf(weights) < peakOf(valuesOf(matrix.name, weights.length)) / 2, matrix.name);
  }
  const { path, offset } = model.tensors[NORM];
  t.true(readFileSync(path).readFloatLE(offset + 4 * 5) > 2 * valuesOf(NORM, GEOMETRY.hidden)[5]);
  t.true((await divergence(engine, source, model, LENGTH)) < 1e-4);
});

test('remainders give back the source weights where no error is fed back', async (t) => {
  // An untied embedding is only looked up, so its columns are independent.
  const source = writeModel({ ...GEOMETRY, tiedHead: false });
  const [matrix] = matricesOf(source.architecture);
  const expected = generatedValues(EMBEDDING, matrix.rows * matrix.cols);
  const calibrator = await observed(source, { windows: 1 });
  for (const [type, grid] of Object.entries(GRIDS)) {
    const target = { path: scratchFile(), offset: 0 };
    await calibrator.quantise(0, grid, target, true);

    const arrays = readBlocks(matrix, { ...target, grid });
    const { levels } = grid;
    const unrounded = weightsOf(matrix, grid, arrays, (code, index) => {
      const upper = Math.max(1, Math.min(levels.length - 1, code + Number(arrays.remainders[index] > 0)));
      return levels[code] + ((levels[upper] - levels[upper - 1]) * arrays.remainders[index]) / 256;
    });
    const worst = (weights) =>
      Math.max(
        ...weights.map((weight, index) =>
          Math.abs(arrays.remainders[index]) < 127 ? Math.abs(weight - expected[index]) : 0,
        ),
      );
    t.true(worst(unrounded) < worst(weightsOf(matrix, grid, arrays)) / 100, type);
  }
});

test('zeros stay zeros, and a matrix with no effect on the output has no damage', async (t) => {
  const source = writeModel(GEOMETRY, (name, count) =>
    name === DOWN ? new Float32Array(count) : generatedValues(name, count),
  );
  const matrices = matricesOf(source.architecture);
  const [up, down] = [6, 7];
  const calibrator = await observed(source, { windows: 1 });
  const grids = Object.values(GRIDS);

  for (const matrix of [up, down])
    t.deepEqual(
      await calibrator.estimateDamage(matrix, grids),
      grids.map(() => 0),
    );
  for (const grid of grids) {
    const target = { path: scratchFile(), offset: 0 };
    await calibrator.quantise(down, grid, target, false);
    const arrays = readBlocks(matrices[down], { ...target, grid });
    t.true(weightsOf(matrices[down], grid, arrays).every((weight) => weight === 0));
    t.is(arrays.remainders.length, 0);
  }
  await t.notThrowsAsync(engine.loadFixed(await quantisedBy(calibrator, source)));
});

test('every instruction set and number of threads calibrates to the same bits', async (t) => {
  const source = writeModel({ ...GEOMETRY, hidden: 32, intermediate: 288, vocab: 101, headDim: 8 });
  async function outcomeOf(options) {
    const calibrator = await observed(source, {
      on: createNativeEngine(options),
      windows: 2,
      compute: 'fast',
    });
    const damages = await calibrator.estimateDamage(0, [GRIDS.IQ4_NL, GRIDS.Q2_K, GRIDS.Q8_0]);
    return { damages, arrays: arraysOf(await quantisedBy(calibrator, source)) };
  }

  const expected = await outcomeOf({ instructionSet: 'reference', threads: 1 });
  for (const instructionSet of instructionSets().filter((name) => name !== 'reference')) {
    t.deepEqual(await outcomeOf({ instructionSet, threads: 3 }), expected, instructionSet);
  }
});

test('a calibration that cannot work is refused with its cause', async (t) => {
  const geometry = { ...GEOMETRY, hidden: 32, intermediate: 32 };
  const source = writeModel(geometry, (name, count) =>
    generatedValues(name, count).map((value) => (name === DOWN ? 1e9 * value : value)),
  );
  const target = { path: scratchFile(), offset: 0 };
  const calibrator = await observed(source, { windows: 0 });

  await assertRefused(t, calibrator.estimateDamage(0, [GRIDS.Q4_K]), 'input', 'at least one window');
  await assertRefused(t, calibrator.observe([{ tokens: [1], draws: [0] }]), 'input', `give ${LENGTH} tokens`);
  await calibrator.observe(calibrationWindows(geometry.vocab, LENGTH, 1));
  await assertRefused(t, calibrator.estimateDamage(8, []), 'input', 'no matrix 8');
  await assertRefused(t, calibrator.writeNorms([target]), 'input', 'has 3 norms');
  await assertRefused(t, calibrator.quantise(0, GRIDS.Q2_0, target, true), 'input', EMBEDDING, '32 columns');
  await assertRefused(t, calibrator.quantise(7, GRIDS.IQ4_NL, target, true), 'input', DOWN, 'too large');
  await assertRefused(t, calibrator.quantise(7, GRIDS.Q2_K, target, true), 'input', DOWN, 'too large');
  await assertRefused(t, calibrator.estimateDamage(7, [GRIDS.IQ4_NL]), 'input', DOWN, 'too large');
  await t.throwsAsync(calibrator.observe(calibrationWindows(geometry.vocab, LENGTH, 1)), {
    message: /cannot observe/,
  });
});
