// The two engines' calibrations share no code: one has its own Cholesky and products, the other LAPACK's.
import test from 'ava';
import { createNativeEngine } from '../../../../../dist/recipes/campaign/engine/native.js';
import { GRIDS, quantisedBy, readBlocks, weightsOf } from '../../../../engine/support/blocks.js';
import { bytesAt, calibrated, calibrationWindows } from '../../../../engine/support/calibrating.js';
import { assertNear } from '../../../../engine/support/driving.js';
import { matricesOf, writeModel } from '../../../../engine/support/models.js';
import { torchEngine } from './support.js';

const GEOMETRY = { layers: 2, hidden: 50, intermediate: 71, vocab: 59, heads: 4, kvHeads: 2, headDim: 10 };
const torch = torchEngine();
test.after.always(() => torch.close());

/** A weight at a tie may round either way, and the rest of its row then differs. */
function rowsThatAgree(found, expected) {
  return expected.planes.filter((planes, row) => {
    const [ours, theirs] = [found, expected].map(({ masters, cols }) =>
      masters.subarray(row * cols, (row + 1) * cols),
    );
    const isNear = ours.every((master, col) => Math.abs(master - theirs[col]) < 0.01);
    return isNear && found.planes[row] === planes && found.scales[row] === expected.scales[row];
  }).length;
}

for (const [family, traits, bits] of [
  ['a tied Llama', {}, 3.9],
  ['an untied Qwen', { tiedHead: false, qkvBias: true, qkNorm: true }, 5],
]) {
  test.serial(`both engines calibrate ${family} alike`, async (t) => {
    const source = writeModel({ ...GEOMETRY, ...traits });
    const windows = calibrationWindows(GEOMETRY.vocab, 23, 6);
    const calibration = { windows, matrixBytes: bytesAt(bits, source.architecture) };

    const found = await calibrated(torch, source, calibration);
    const expected = await calibrated(createNativeEngine({ threads: 1 }), source, calibration);

    t.deepEqual(found.progress, expected.progress);
    expected.matrices.forEach((matrix, index) => {
      const agreeing = rowsThatAgree(found.matrices[index], matrix);
      t.true(agreeing >= 0.9 * matrix.rows, `${agreeing} of ${matrix.rows} rows of ${matrix.name}`);
    });
  });
}

test.serial('both engines round to blocks alike, and expect the same damage', async (t) => {
  const source = writeModel({
    ...GEOMETRY,
    layers: 1,
    hidden: 64,
    intermediate: 320,
    headDim: 16,
    tiedHead: false,
  });
  const matrices = matricesOf(source.architecture);
  const calibrate = async (engine) => {
    const calibrator = await engine.loadCalibrator(source, { seqLen: 23, compute: 'exact' });
    await calibrator.observe(calibrationWindows(GEOMETRY.vocab, 23, 6));
    const damages = [];
    for (const index of [0, 4, 8])
      damages.push(...(await calibrator.estimateDamage(index, Object.values(GRIDS))));
    const { tensors } = await quantisedBy(calibrator, source);
    await calibrator.close();
    const weights = matrices.map((matrix) =>
      weightsOf(matrix, tensors[matrix.name].grid, readBlocks(matrix, tensors[matrix.name])),
    );
    return { damages, weights };
  };

  const [found, expected] = [await calibrate(torch), await calibrate(createNativeEngine({ threads: 1 }))];

  // The engines sample different rows for their estimates.
  expected.damages.forEach((damage, index) => assertNear(t, found.damages[index] / damage, 1, 0.15));
  matrices.forEach(({ name }, index) => {
    const same = expected.weights[index].filter((weight, at) => weight === found.weights[index][at]).length;
    t.true(same > 0.9 * found.weights[index].length, `${same} of ${found.weights[index].length} in ${name}`);
  });
});
