import test from 'ava';
import { createNativeEngine, instructionSets } from '../../dist/recipes/campaign/engine/native.js';
import {
  bytesAt,
  calibrated,
  calibrationWindows,
  correlatedValuesOf,
  divergence,
} from './support/calibrating.js';
import { assertRefused } from './support/driving.js';
import { generatedValues, writeModel } from './support/models.js';

const GEOMETRY = { layers: 2, hidden: 50, intermediate: 71, vocab: 59, heads: 4, kvHeads: 2, headDim: 10 };
const LENGTH = 23;
const engine = createNativeEngine({ threads: 1 });
const windows = calibrationWindows(GEOMETRY.vocab, LENGTH, 12);

function calibrate(source, bits, on = engine) {
  return calibrated(on, source, { windows, matrixBytes: bytesAt(bits, source.architecture) });
}

const correlatedValues = correlatedValuesOf(GEOMETRY);

for (const [family, features] of Object.entries({
  'a tied Llama': {},
  'an untied Qwen': { tiedHead: false, qkvBias: true, qkNorm: true },
})) {
  test(`${family} uses its byte budget, and diverges less from its source as the budget grows`, async (t) => {
    const source = writeModel({ ...GEOMETRY, ...features });
    let before = Infinity;
    for (const bits of [2.5, 3.9, 5.5]) {
      const { model, matrices, progress } = await calibrate(source, bits);

      const rowBytes = matrices.flatMap(({ planes, cols }) =>
        planes.map((each) => 3 + Math.ceil((each * cols) / 5)),
      );
      const spare = bytesAt(bits, source.architecture) - rowBytes.reduce((total, bytes) => total + bytes);
      t.true(spare >= 0 && spare < 15, `${spare} bytes are spare`);
      const inLayers = matrices
        .filter(({ name }) => name.includes('.layers.'))
        .flatMap(({ planes }) => planes);
      t.true(Math.max(...inLayers) <= (bits <= 4 ? 3 : 4));
      t.is(progress.at(-1).done, progress.at(-1).total);
      const reached = await divergence(engine, source, model, LENGTH);
      t.true(reached < before / 2, `${reached} at ${bits} bits, after ${before}`);
      before = reached;
    }
  });
}

test('error feedback beats plain rounding to the same planes and scales', async (t) => {
  const source = writeModel(GEOMETRY, correlatedValues);
  const { model, matrices } = await calibrate(source, 3.9);

  const rounded = writeModel(GEOMETRY, (name, count) => {
    const { planes, scales, cols } = matrices.find((matrix) => matrix.name === name) ?? {};
    return correlatedValues(name, count).map((value, index) => {
      if (!planes) return value;
      const row = Math.floor(index / cols);
      const top = (3 ** planes[row] - 1) / 2;
      return scales[row] * Math.max(-top, Math.min(top, Math.round(value / scales[row])));
    });
  });

  const [ours, plain] = [
    await divergence(engine, source, model, LENGTH),
    await divergence(engine, source, rounded, LENGTH),
  ];
  t.true(ours < 0.7 * plain, `${ours} against ${plain}`);
});

test('planes go to the rows that the output depends on', async (t) => {
  // given an MLP whose first unit has twenty times the others' effect on the output, and its second none
  const source = writeModel(GEOMETRY, (name, count) =>
    generatedValues(name, count).map((value, index) =>
      name.endsWith('down_proj.weight') ? value * ([4, 0][index % GEOMETRY.intermediate] ?? 0.2) : value,
    ),
  );

  const { matrices } = await calibrate(source, 2.8);

  const { planes } = matrices.find(({ name }) => name === 'model.layers.1.mlp.up_proj.weight');
  t.true(planes[0] > planes[1], String(planes));
});

test('a row of zeros, and a matrix that has no effect on the output, stay finite', async (t) => {
  const source = writeModel(GEOMETRY, (name, count) =>
    name === 'model.layers.0.mlp.down_proj.weight' ? new Float32Array(count) : generatedValues(name, count),
  );

  const { matrices } = await calibrate(source, 4);

  t.true(matrices.every(({ masters, scales }) => [...masters, ...scales].every(Number.isFinite)));
  const down = matrices.find(({ name }) => name === 'model.layers.0.mlp.down_proj.weight');
  t.true([...down.masters, ...down.scales].every((value) => value === 0));
});

test('every instruction set and number of threads calibrates to the same bits', async (t) => {
  const source = writeModel(GEOMETRY);
  const expected = await calibrate(
    source,
    3.9,
    createNativeEngine({ instructionSet: 'reference', threads: 1 }),
  );

  for (const instructionSet of instructionSets().filter((name) => name !== 'reference')) {
    const { matrices } = await calibrate(source, 3.9, createNativeEngine({ instructionSet, threads: 3 }));
    t.deepEqual(matrices, expected.matrices, instructionSet);
  }
});

test('a calibration that cannot work is refused with its cause', async (t) => {
  const source = writeModel(GEOMETRY);
  const matrixBytes = bytesAt(4, source.architecture);
  const given = (changed) => calibrated(engine, source, { windows: changed, matrixBytes });

  await assertRefused(t, calibrate(source, 1.5), 'input', 'one plane in every row', 'more bits');
  await assertRefused(t, given([]), 'input', 'at least one window');
  await assertRefused(t, given([windows[0], { tokens: [1], draws: [0] }]), 'input', `give ${LENGTH} tokens`);
  await assertRefused(t, given([{ tokens: [1, 59], draws: [0, 0] }]), 'input', 'token 59');
});
