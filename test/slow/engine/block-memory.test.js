/** The memory that the native engine predicts for block students and calibrators, against real processes. */
import test from 'ava';
import { createNativeEngine } from '../../../dist/recipes/campaign/engine/native.js';
import { blockGainsOf, GRIDS, writeBlocks } from '../../engine/support/blocks.js';
import { settingsOf, stateRanges } from '../../engine/support/driving.js';
import { assertBounded, GEOMETRY } from '../../engine/support/memory.js';
import { scratchFile, writeModel } from '../../engine/support/models.js';

/** Zeros, which are quick to write. */
function writeBf16(geometry) {
  return writeModel(geometry, (_, count) => new Uint16Array(count), 'bf16');
}

test('studentBytes counts frozen codes and a bf16 teacher, before calibration as after it', async (t) => {
  const geometry = { ...GEOMETRY, layers: 1, hidden: 1024, vocab: 40_000 };
  const teacher = writeBf16(geometry);
  const source = writeBlocks(
    geometry,
    () => GRIDS.IQ4_NL,
    ({ rows, cols }) => ({
      scales: new Uint16Array((rows * cols) / 32),
      multipliers: new Int8Array((rows * cols) / 32).fill(1),
      codesAndRemainders: new Uint8Array(2 * rows * cols),
    }),
  );
  const settings = settingsOf({
    quantiser: { kind: 'blocks', gainRate: 1, trainsCodes: false },
    teacher: { kind: 'live', model: teacher },
    seqLen: 4,
    clipNorm: 1,
  });
  const steps = [{ step: 1, lr: 0.01, windows: [{ tokens: [1, 2, 3, 4], teacher: null }] }];
  const gains = blockGainsOf(source, false);

  const peak = assertBounded(t, {
    source,
    settings,
    steps,
    ranges: stateRanges(source.architecture, 1, gains),
  });

  const weights = 32 * gains[0].count;
  t.true(peak < 4.5 * weights, `${peak / weights} bytes a weight`);
  const engine = createNativeEngine();
  t.is(await engine.studentBytes(teacher, settings), await engine.studentBytes(source, settings));
});

test('calibratorBytes bounds the measured peak closely', (t) => {
  const source = writeBf16({ ...GEOMETRY, layers: 48 });
  const target = { path: scratchFile(), offset: 0 };
  assertBounded(t, { source, calibration: { seqLen: 16, compute: 'fast', matrix: 7, target } });
});
