/** The `blocks` encoding, and the behaviour specific to block students. */
import { readFileSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import test from 'ava';
import { createNativeEngine, instructionSets } from '../../dist/recipes/campaign/engine/native.js';
import {
  blockGainsOf,
  blocksExportOf,
  generatedBlocks,
  GRIDS,
  readBlocks,
  weightsOf,
  writeBlocks,
} from './support/blocks.js';
import {
  assertRefused,
  lossesOf,
  probabilitiesOf,
  settingsOf,
  stateOf,
  stateRanges,
} from './support/driving.js';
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
const RAGGED = {
  layers: 1,
  hidden: 64,
  intermediate: 320,
  vocab: 53,
  heads: 4,
  kvHeads: 1,
  headDim: 16,
  tiedHead: false,
};
const SMALL = { ...TOY, hidden: 32, intermediate: 32, vocab: 2, headDim: 16 };

function settingsWith(trainsCodes) {
  return settingsOf({ seqLen: 5, quantiser: { kind: 'blocks', gainRate: 0.5, trainsCodes } });
}

function withTensors(source, tensors) {
  return { ...source, tensors: { ...source.tensors, ...tensors } };
}

test('blocks predict like the weights that they stand for: packed, as floats, or beside floats', async (t) => {
  const source = writeBlocks(RAGGED);
  const plain = writeModel(RAGGED, (name, count) => {
    const matrix = matricesOf(source.architecture).find((candidate) => candidate.name === name);
    const { grid } = source.tensors[name];
    return matrix ? weightsOf(matrix, grid, generatedBlocks(matrix, grid)) : generatedValues(name, count);
  });
  const units = Array.from({ length: RAGGED.intermediate }, (_, unit) => unit);
  const asFloats = { ...source, widening: { sourceIndices: units, shares: units.map(() => 1) } };
  const mixed = withTensors(source, { [EMBEDDING]: plain.tensors[EMBEDDING] });
  const tokens = generatedTokens(RAGGED.vocab, 9);
  const predict = async (model) => {
    const fixed = await engine.loadFixed(model);
    return [await probabilitiesOf(fixed, [tokens]), await fixed.logitsAfter(tokens)];
  };

  const expected = await predict(plain);
  for (const model of [source, asFloats, mixed]) t.deepEqual(await predict(model), expected);
});

for (const trainsCodes of [false, true]) {
  const codes = trainsCodes ? 'trained' : 'frozen';

  test(`with ${codes} codes, an export starts as its source and then scores as the student does`, async (t) => {
    const source = writeBlocks(RAGGED);
    const tokens = generatedTokens(RAGGED.vocab, 30);
    const student = await engine.loadStudent(source, settingsWith(trainsCodes));
    const arraysOf = ({ tensors }) =>
      matricesOf(source.architecture).map((matrix) => readBlocks(matrix, tensors[matrix.name]));
    const start = arraysOf(source).map((arrays) => ({ ...arrays, remainders: new Int8Array(0) }));
    t.deepEqual(arraysOf(await blocksExportOf(student, source)), start);

    await lossesOf(student, generatedSteps(RAGGED.vocab, 5, 3, { lr: 0.1 }));

    const exported = await blocksExportOf(student, source);
    const reloaded = await engine.loadFixed(withTensors(source, exported.tensors));
    t.is(await reloaded.scoreWindow(tokens), await student.scoreWindow(tokens));
    arraysOf(exported).forEach((arrays, index) => {
      const changed = Object.keys(arrays).filter(
        (array) => String(arrays[array]) !== String(start[index][array]),
      );
      t.deepEqual(changed, [
        'scales',
        ...(arrays.offsets.length > 0 ? ['offsets'] : []),
        ...(trainsCodes ? ['codes'] : []),
      ]);
    });
  });

  test(`with ${codes} codes, a scale that overflows f16 fails with the step number`, async (t) => {
    const student = await engine.loadStudent(writeBlocks(SMALL), settingsWith(trainsCodes));
    const steps = generatedSteps(SMALL.vocab, 5, 1, { lr: 1e12 });
    await assertRefused(t, lossesOf(student, steps), 'stage', 'step 1', 'non-finite');
  });
}

test('every instruction set rounds a restored tie to even, and stops masters half a code beyond the ends', async (t) => {
  const source = writeBlocks(SMALL, () => GRIDS.IQ4_NL);
  const gains = blockGainsOf(source, true);
  const ranges = stateRanges(source.architecture, 1, gains);
  await (await engine.loadStudent(source, settingsWith(true))).save(ranges);
  const contents = readFileSync(ranges[0].path);
  contents.set(
    new Uint8Array(Float32Array.of(-9, -0.5, 0.5, 1.5, 2.5, 14.5, 15.5, 99).buffer),
    ranges[0].offset,
  );
  writeFileSync(ranges[0].path, contents);

  for (const instructionSet of instructionSets()) {
    const student = await createNativeEngine({ instructionSet }).loadStudent(source, settingsWith(true));
    await student.restore(0, ranges);

    const { tensors } = await blocksExportOf(student, source);
    const { codes } = readBlocks(matricesOf(source.architecture)[0], tensors[EMBEDDING]);
    const { masters } = await stateOf(student, source.architecture, gains);
    t.deepEqual([...codes.subarray(0, 8)], [0, 0, 0, 2, 2, 14, 15, 15], instructionSet);
    t.deepEqual([masters[0], masters[7]], [-0.5, 15.5], instructionSet);
  }
});

test('a block student needs blocks, its settings, and a checkpoint of its own kind', async (t) => {
  const source = writeBlocks(SMALL);
  const settings = settingsWith(false);
  const widening = { sourceIndices: [...Array(32).keys()], shares: Array(32).fill(1) };
  await assertRefused(t, engine.loadStudent(writeModel(SMALL), settings), 'input', EMBEDDING, 'calibrate');
  await assertRefused(t, engine.loadStudent({ ...source, widening }, settings), 'input', 'widened');
  await assertRefused(t, engine.loadStudent(source, settingsWith(undefined)), 'input', 'trainsCodes');

  const student = await engine.loadStudent(source, settings);
  const withMasters = stateRanges(source.architecture, 1, blockGainsOf(source, true));
  await assertRefused(t, student.restore(1, withMasters), 'input', "this model's own layout");
});

test('a grid that is malformed, or does not fit its matrix, is refused', async (t) => {
  const source = writeBlocks(SMALL, () => GRIDS.Q4_K);
  for (const [changes, fragment] of [
    [{ levels: [0] }, 'levels'],
    [{ levels: [0, 2, 2] }, 'ascending'],
    [{ levels: [0, 128] }, 'levels[1]'],
    [{ groupSize: 8 }, 'groupSize'],
    [{ blockSize: 48 }, 'blockSize'],
    [{ multipliers: [1] }, 'multipliers'],
    [{ maxOffsetMultiplier: 256 }, 'maxOffsetMultiplier'],
    [{ groupSize: 64 }, '32 columns'],
  ]) {
    const model = withTensors(source, {
      [EMBEDDING]: { ...source.tensors[EMBEDDING], grid: { ...GRIDS.Q4_K, ...changes } },
    });
    await assertRefused(t, engine.loadFixed(model), 'input', fragment);
    await assertRefused(t, engine.loadStudent(model, settingsWith(true)), 'input', fragment);
  }
});

test('a damaged or short tensor is refused with its file, name and row', async (t) => {
  // The embedding has two rows of one group: its arrays start at bytes 0, 4, 8, 10, 12 and 76.
  const source = writeBlocks(SMALL, () => GRIDS.Q4_K);
  const { path, offset } = source.tensors[EMBEDDING];
  const whole = readFileSync(path);
  for (const [place, byte, problem] of [
    [3, 0xfc, 'row 1 has a non-finite scale'],
    [5, 0x7e, 'row 0 has a non-finite offset'],
    [8, 64, 'row 0 has a multiplier'],
    [9, 0xff, 'row 1 has a multiplier'],
    [11, 64, 'row 1 has an offset multiplier'],
    [44, 16, 'row 1 has a code'],
    [107, 0x80, 'row 0 has a remainder'],
  ]) {
    writeFileSync(path, whole.with(offset + place, byte));
    await assertRefused(t, engine.loadFixed(source), 'input', path, EMBEDDING, problem);
  }

  writeFileSync(path, whole);
  truncateSync(path, statSync(path).size - 1);
  await assertRefused(t, engine.loadStudent(source, settingsWith(false)), 'input', path, 'cut short');
});
