/** The ladder's two encodings, and the behaviour specific to ladder students. */
import { readFileSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import test from 'ava';
import { createNativeEngine, instructionSets } from '../../dist/recipes/campaign/engine/native.js';
import { assertRefused, lossesOf, probabilitiesOf, settingsOf, stateOf } from './support/driving.js';
import { gainsOf, generatedStart, ladderExportOf, topOf, writeStart } from './support/ladder.js';
import {
  EMBEDDING,
  generatedSteps,
  generatedTokens,
  generatedValues,
  matricesOf,
  TOY,
  writeModel,
} from './support/models.js';

const engine = createNativeEngine();
const settings = settingsOf({ seqLen: 5, quantiser: { kind: 'ladder', gainRate: 0.5 } });
const RAGGED = { ...TOY, hidden: 51, intermediate: 307, vocab: 53, tiedHead: false, qkNorm: true };

/** Two rows of seven columns, with ties and the ends of both ranges. */
function workedStart(matrix) {
  if (matrix.name !== EMBEDDING) return generatedStart(matrix);
  return {
    planes: Uint8Array.of(1, 3),
    scales: Float32Array.of(0.5, 2),
    masters: Float32Array.of(-1.5, -0.5, 0.5, 0.75, 1.5, -0.75, 0, 13.5, -13.5, 2.5, 3.5, -5, 0, 8),
  };
}
const WORKED = { ...TOY, hidden: 7, vocab: 2 };

async function workedArtifact(instructionSet) {
  const source = writeStart(WORKED, workedStart);
  const student = await createNativeEngine({ instructionSet }).loadStudent(source, settings);
  const { tensors } = await ladderExportOf(student, source.architecture);
  return { ...source, tensors: { ...source.tensors, ...tensors } };
}

test('a ladder tensor has the bytes worked out by hand from its definition', async (t) => {
  const pack = (...digits) => digits.reduce((byte, digit, place) => byte + digit * 3 ** place, 0);
  // The levels are -1 0 0 1 1 -1 0, and 13 -13 2 4 -5 0 8, whose planes plus one are these.
  const [nines, threes, ones] = [
    [2, 0, 1, 1, 0, 1, 2],
    [2, 0, 2, 2, 2, 1, 1],
    [2, 0, 0, 2, 2, 1, 0],
  ];
  const second = [...nines, ...threes, ...ones];
  const { path, offset } = (await workedArtifact()).tensors[EMBEDDING];

  t.deepEqual(
    [...readFileSync(path).subarray(offset)],
    [
      ...[1, 3, 0x00, 0x38, 0x00, 0x40],
      ...[pack(0, 1, 1, 2, 2), pack(0, 1)],
      ...[0, 5, 10, 15, 20].map((first) => pack(...second.slice(first, first + 5))),
    ],
  );
});

test('every instruction set rounds a tie to even and keeps a level within its planes', async (t) => {
  const weights = Float32Array.of(-0.5, 0, 0, 0.5, 0.5, -0.5, 0, 26, -26, 4, 8, -10, 0, 16);
  const source = writeStart(WORKED, workedStart);
  const plain = writeModel(WORKED, (name, count) =>
    name === EMBEDDING ? weights : generatedValues(name, count),
  );
  const mixed = { ...source, tensors: { ...source.tensors, [EMBEDDING]: plain.tensors[EMBEDDING] } };
  const expected = await (await engine.loadFixed(mixed)).logitsAfter([0, 1]);
  for (const instructionSet of instructionSets()) {
    const model = await createNativeEngine({ instructionSet }).loadFixed(source);
    t.deepEqual(await model.logitsAfter([0, 1]), expected, instructionSet);
  }
});

test('a ladder-start predicts like scale * level, whether it is loaded packed or as floats', async (t) => {
  const source = writeStart(RAGGED);
  const plain = writeModel(RAGGED, (name, count) => {
    const matrix = matricesOf(source.architecture).find((candidate) => candidate.name === name);
    if (!matrix) return generatedValues(name, count);
    const { planes, scales, masters } = generatedStart(matrix);
    return masters.map((master, index) => {
      const row = Math.floor(index / matrix.cols);
      return scales[row] * Math.max(-topOf(planes[row]), Math.min(topOf(planes[row]), Math.round(master)));
    });
  });
  const units = Array.from({ length: RAGGED.intermediate }, (_, unit) => unit);
  const asFloats = { ...source, widening: { sourceIndices: units, shares: units.map(() => 1) } };
  const predict = async (model) =>
    probabilitiesOf(await engine.loadFixed(model), [generatedTokens(RAGGED.vocab, 9)]);

  t.deepEqual(await predict(source), await predict(plain));
  t.deepEqual(await predict(asFloats), await predict(plain));
});

test('an export scores exactly as the trained student does', async (t) => {
  const source = writeStart(RAGGED);
  const tokens = generatedTokens(RAGGED.vocab, 30);
  const student = await engine.loadStudent(source, settings);
  const untrained = await student.scoreWindow(tokens);
  await lossesOf(student, generatedSteps(RAGGED.vocab, 5, 3, { lr: 0.1 }));

  const { tensors, statistics } = await ladderExportOf(student, source.architecture);
  const reloaded = await engine.loadFixed({ ...source, tensors: { ...source.tensors, ...tensors } });

  t.is(await reloaded.scoreWindow(tokens), await student.scoreWindow(tokens));
  t.not(await student.scoreWindow(tokens), untrained);
  t.deepEqual(statistics, {
    scaleMaxAbsError: 0,
    reconstructionMaxAbsDelta: 0,
    reconstructionSquaredErrorSum: 0,
    reconstructionElementCount: gainsOf(source.architecture)[0].start,
  });
});

test('a large step stops masters at the ends of their range, and row gains at zero', async (t) => {
  const source = writeStart(TOY);
  const gains = gainsOf(source.architecture);
  const student = await engine.loadStudent(source, {
    ...settings,
    adam: { ...settings.adam, weightDecay: 0 },
  });

  await lossesOf(student, generatedSteps(TOY.vocab, 5, 1, { lr: 1000 }));

  const { masters } = await stateOf(student, source.architecture, gains);
  const { planes } = generatedStart(matricesOf(source.architecture)[0]);
  const ends = [...planes].flatMap((count) => Array(TOY.hidden).fill(topOf(count) + 0.5));
  t.deepEqual(Array.from(masters.subarray(0, ends.length), Math.abs), ends);
  t.is(Math.min(...masters.subarray(gains[0].start, gains[1].start)), 0);
});

test('a scale that overflows f16 fails with the step number', async (t) => {
  const student = await engine.loadStudent(writeStart(TOY), settings);
  await assertRefused(
    t,
    lossesOf(student, generatedSteps(TOY.vocab, 5, 1, { lr: 1e12 })),
    'stage',
    'step 1',
    'non-finite',
  );
});

test('a ladder student needs a start, a gain rate, and a target for each norm', async (t) => {
  const source = writeStart(TOY);
  const widening = { sourceIndices: [0, 1, 2, 3, 4, 5], shares: Array(6).fill(1) };
  await assertRefused(t, engine.loadStudent(writeModel(TOY), settings), 'input', EMBEDDING, 'calibrate');
  await assertRefused(t, engine.loadStudent({ ...source, widening }, settings), 'input', 'widened');
  await assertRefused(
    t,
    engine.loadStudent(source, { ...settings, quantiser: { kind: 'ladder' } }),
    'input',
    'gainRate',
  );
  await assertRefused(
    t,
    (await engine.loadStudent(source, settings)).exportWeights([]),
    'input',
    '8 matrices and 3 norms',
  );
});

const refusesDamage = test.macro(async (t, write, place, bytes, ...fragments) => {
  const source = await write();
  const { path, offset } = source.tensors[EMBEDDING];
  const contents = readFileSync(path);
  contents.set(bytes, offset + place);
  writeFileSync(path, contents);
  await assertRefused(t, engine.loadFixed(source), 'input', path, EMBEDDING, ...fragments);
});
const start = () => writeStart(WORKED, workedStart);
const f32 = (value) => new Uint8Array(Float32Array.of(value).buffer);

test('a ladder row of no planes is refused', refusesDamage, workedArtifact, 0, [0], 'row 0', '0 planes');
test('a ladder row of five planes is refused', refusesDamage, workedArtifact, 1, [5], 'row 1', '5 planes');
test(
  'plane counts that do not match the size are refused',
  refusesDamage,
  workedArtifact,
  1,
  [2],
  '13 bytes',
  'need 11',
);
test('an infinite ladder scale is refused', refusesDamage, workedArtifact, 5, [0x7c], 'row 1', 'scale');
test('a negative ladder scale is refused', refusesDamage, workedArtifact, 5, [0xc0], 'row 1', 'scale');
test('an invalid trit byte is refused', refusesDamage, workedArtifact, 8, [243], 'row 1', 'code 243');
test(
  'a trit past the end of a row is refused',
  refusesDamage,
  workedArtifact,
  7,
  [9],
  'row 0',
  'past its end',
);
test('a start scale finer than f16 is refused', refusesDamage, start, 2, f32(0.1), 'row 0', 'f16');
test('a master beyond its planes is refused', refusesDamage, start, 10, f32(1.51), 'row 0', 'master');
test('a NaN master is refused', refusesDamage, start, 38, f32(NaN), 'row 1', 'master');

test('either encoding is refused when it is one byte short', async (t) => {
  for (const source of [start(), await workedArtifact()]) {
    const { path } = source.tensors[EMBEDDING];
    truncateSync(path, statSync(path).size - 1);
    await assertRefused(t, engine.loadFixed(source), 'input', path, 'cut short');
  }
});
