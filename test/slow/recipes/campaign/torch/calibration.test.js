// The two engines' calibrations share no code: one has its own Cholesky and products, the other LAPACK's.
import test from 'ava';
import { createNativeEngine } from '../../../../../dist/recipes/campaign/engine/native.js';
import { bytesAt, calibrated, calibrationWindows } from '../../../../engine/support/calibrating.js';
import { writeModel } from '../../../../engine/support/models.js';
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
