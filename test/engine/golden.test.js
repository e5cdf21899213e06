/** Values that upstream's implementation pins or produces. */
import { readFileSync } from 'node:fs';
import test from 'ava';
import { BulkHasher } from '../../dist/platform/hashing/digest.js';
import { engineAddon } from '../../dist/recipes/campaign/engine/addon.js';
import { createNativeEngine, instructionSets } from '../../dist/recipes/campaign/engine/native.js';
import {
  assertNear,
  DEFAULT_ADAM,
  exportOf,
  lossesOf,
  probabilitiesOf,
  settingsOf,
} from './support/driving.js';
import {
  architectureOf,
  bytesOf,
  EMBEDDING,
  matricesOf,
  scratchFile,
  TOY,
  writeModel,
} from './support/models.js';

const engine = createNativeEngine();

function hexOf(floats) {
  return Array.from(new Uint32Array(Float32Array.from(floats).buffer), (bits) => bits.toString(16)).join(' ');
}

/** Exports a model whose matrices are zero except for this one row, so that the statistics are the row's. */
async function exportRow(row, planes) {
  const source = writeModel({ ...TOY, hidden: row.length }, (name, count) =>
    new Float32Array(count).map((_, index) => (name === EMBEDDING ? (row[index] ?? 0) : 0)),
  );
  const student = await engine.loadStudent(source, settingsOf({ planes, seqLen: 2 }));
  const { statistics, tensors } = await exportOf(student, source.architecture, planes);
  const bytes = readFileSync(tensors[EMBEDDING].path).subarray(0, 10 + 66 * planes);
  const blocks = Array.from({ length: planes }, (_, plane) => bytes.subarray(10 + 66 * plane));
  return {
    bytes,
    statistics,
    trits: blocks.map((block) => row.map((_, col) => (block[col] & 3) - 1)),
    scales: blocks.map((block) => block.readUInt16LE(64)),
  };
}

test('a tie rounds away from zero', async (t) => {
  const { bytes } = await exportRow([0.5, -0.5, 0.25, -0.25, 1.5, -1.5, 1.75, -1.75], 1);
  t.is(bytes.toString('hex'), `54534c540101080000005654555556545654${'55'.repeat(56)}003c`);
});

test('one plane has the mean magnitude as its scale', async (t) => {
  t.like(await exportRow([1, -1, 0, 0.4, -0.4, 2, -2], 1), {
    trits: [[1, -1, 0, 0, 0, 1, -1]],
    scales: [0x3bc5],
  });
});

test('planes that have nothing left to fit are stored as zeros', async (t) => {
  const { bytes } = await exportRow([1, -1], 3);
  t.is(bytes.subarray(76).toString('hex'), `${'55'.repeat(64)}0000`.repeat(2));
});

test('three planes have the published trits, scales, bytes and statistics', async (t) => {
  const { bytes, trits, scales, statistics } = await exportRow([0.1, -0.35, 0.9, -1.7, 2.3, -0.04, 0.57], 3);
  t.deepEqual(trits, [
    [0, 0, 1, -1, 1, 0, 1],
    [0, -1, 0, -1, 1, 0, -1],
    [0, 0, 0, -1, 1, 0, 1],
  ]);
  t.deepEqual(scales, [0x3ad0, 0x3720, 0x343d]);
  t.is(
    new BulkHasher().update(bytes).hex(),
    'c4caf1167859a8441f2d8661fecef2877a4da1f35e3f1fe32c9f33f397d168b4',
  );
  t.like(statistics, {
    scaleMaxAbsError: 0.00013393163681030273,
    reconstructionMaxAbsDelta: 0.00013494491577148438,
    reconstructionSquaredErrorSum: 6.932889817790056e-8,
  });
});

test('a scale rounds to the nearest f16, ties to even, at both ends of the range', async (t) => {
  const cases = [
    [1 + 2 ** -11, 0x3c00],
    [1 + 3 * 2 ** -11, 0x3c02],
    [65519, 0x7bff],
    [2 ** -14 - 2 ** -26, 0x0400],
    [2.5 * 2 ** -24, 0x0002],
    [0.75 * 2 ** -24, 0x0001],
  ];
  for (const [scale, bits] of cases) t.deepEqual((await exportRow([scale], 1)).scales, [bits], `${scale}`);
});

test('a scale that is too small for f16 becomes zero, and counts in the statistics', async (t) => {
  const { scales, statistics } = await exportRow([2 ** -25, -(2 ** -25)], 1);

  t.deepEqual(scales, [0]);
  t.like(statistics, { scaleMaxAbsError: 2 ** -25, reconstructionSquaredErrorSum: 2 * 2 ** -50 });
});

for (const instructionSet of instructionSets()) {
  test(`AdamW gives the published bits on ${instructionSet}`, (t) => {
    const handle = engineAddon().createEngine(instructionSet, 1);
    const state = { masters: Float32Array.of(1, -0.5), m: new Float32Array(2), v: new Float32Array(2) };
    const gradients = [Float32Array.of(0.1, -0.2), Float32Array.of(0.3, 0), Float32Array.of(-0.05, 0.4)];
    const history = gradients.map((gradient, index) => {
      engineAddon().adamw(handle, DEFAULT_ADAM, { step: index + 1, lr: 0.002 }, { ...state, gradient });
      return hexOf(state.masters);
    });
    t.deepEqual(history, ['3f7f7b9e befef88b', '3f7f0203 befe4795', '3f7eb1f1 befe9f6a']);
  });
}

test('the powers of beta come from square-and-multiply in f32', (t) => {
  const { power } = engineAddon();
  t.is(hexOf([power(0.9, 10)]), '3eb285f7');
  t.is(hexOf([10, 100, 1000].map((step) => power(0.999, step))), '3f7d7398 3f67a095 3ebc439a');
});

test('a step accepts the published digest of a probability window', async (t) => {
  const source = writeModel({ ...TOY, vocab: 2 }, (_, count) => new Float32Array(count));
  const student = await engine.loadStudent(source, settingsOf({ seqLen: 1 }));
  const teacher = {
    path: scratchFile(bytesOf(Float32Array.of(0.25, 0.75))),
    offset: 0,
    digest: 'f50c8fd181be444fe3bb42005e7c5e12f2f68ad6d9549dbdf8000eead343c76a',
  };
  const [loss] = await lossesOf(student, [{ step: 1, lr: 0, windows: [{ tokens: [0], teacher }] }]);
  assertNear(t, loss, Math.LN2, 1e-12);
});

const canonicalNames = matricesOf(architectureOf(TOY)).map(({ name }) => name);
const published = writeModel(TOY, (name, count) => {
  const matrix = canonicalNames.indexOf(name);
  return new Float32Array(count).map((_, i) => (matrix < 0 ? 1 : (((7 * i + 5 * matrix) % 23) - 11) / 16));
});
const widening = {
  sourceIndices: [0, 1, 2, 3, 4, 5, 2, 2],
  shares: [1, 1, 5592405 / 2 ** 24, 1, 1, 1, 2796204 / 2 ** 24, 8388607 / 2 ** 24],
};

async function assertPerplexity(t, source, expected) {
  const model = await engine.loadFixed(source);
  const total = (await model.scoreWindow([0, 1, 2, 3])) + (await model.scoreWindow([4, 5, 6, 7]));
  assertNear(t, Math.exp(total / 6), expected, 1e-6 * expected, 'perplexity');
}

test('the published model has the published logits', async (t) => {
  const logits = [-1.6786098, 0.1433085, 0.6534741, 1.1240449, -0.4247389, -0.139034, 0.3315369, 0.8417025];
  const logPartition = Math.log(logits.reduce((total, logit) => total + Math.exp(logit), 0));
  const last = (await probabilitiesOf(await engine.loadFixed(published), [[0, 1, 2, 3]])).subarray(-8);
  logits.forEach((logit, token) => assertNear(t, Math.log(last[token]) + logPartition, logit, 1e-6));
});

test('the published model has the published perplexity, and keeps it when widened', async (t) => {
  await assertPerplexity(t, published, 10.2187309);
  await assertPerplexity(t, { ...published, widening }, 10.2187309);
});

test('the widened model exports with the published statistics, and reloads to the published score', async (t) => {
  const student = await engine.loadStudent({ ...published, widening }, settingsOf({ seqLen: 4 }));
  const architecture = { ...published.architecture, intermediate: 8 };
  const { statistics, tensors } = await exportOf(student, architecture, 2);
  t.deepEqual(statistics, {
    scaleMaxAbsError: 4.06801700592041e-5,
    reconstructionMaxAbsDelta: 4.06801700592041e-5,
    reconstructionSquaredErrorSum: 1.2826504969254415e-8,
    reconstructionElementCount: 176,
  });
  await assertPerplexity(t, { architecture, tensors: { ...published.tensors, ...tensors } }, 10.303638);
});
