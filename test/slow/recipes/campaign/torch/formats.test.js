// What the torch engine writes and reads, byte for byte beside the native engine.
import { readFileSync, statSync } from 'node:fs';
import test from 'ava';
import { createNativeEngine } from '../../../../../dist/recipes/campaign/engine/native.js';
import { blockGainsOf, blocksExportOf, writeBlocks } from '../../../../engine/support/blocks.js';
import {
  assertNear,
  exportOf,
  lossesOf,
  settingsOf,
  stateRanges,
} from '../../../../engine/support/driving.js';
import { gainsOf, ladderExportOf, writeStart } from '../../../../engine/support/ladder.js';
import {
  EMBEDDING,
  generatedSteps,
  generatedTokens,
  generatedValues,
  scratchFile,
  uniform,
  writeModel,
} from '../../../../engine/support/models.js';
import { torchEngine } from './support.js';

const native = createNativeEngine({ threads: 1 });
const torch = torchEngine();
test.after.always(() => torch.close());

/** `down` has rows of two blocks and a part, and no width divides by five. */
const GEOMETRY = {
  layers: 1,
  hidden: 18,
  intermediate: 599,
  vocab: 41,
  heads: 3,
  kvHeads: 1,
  headDim: 4,
  tiedHead: false,
};
const TOKENS = generatedTokens(GEOMETRY.vocab, 7);
const STEPS = generatedSteps(GEOMETRY.vocab, TOKENS.length, 2, { lr: 0.05 });

/** The embedding starts with a row of zeros, and one in which quotients are exactly a half. */
function withHardRows(name, count) {
  const values = generatedValues(name, count);
  if (name === EMBEDDING) values.fill(0, 0, 18).fill(1, 18, 36).set([0.5, -0.5, 1.5, -1.5], 18);
  return values;
}

async function assertSameExport(t, source, students, exportFrom) {
  const [found, expected] = [await exportFrom(students[0]), await exportFrom(students[1])];
  t.deepEqual(found.statistics, expected.statistics);
  for (const [name, { path }] of Object.entries(expected.tensors)) {
    t.true(statSync(path).size > 0);
    t.deepEqual(readFileSync(found.tensors[name].path), readFileSync(path), name);
  }

  const artifact = { ...source, tensors: { ...source.tensors, ...expected.tensors } };
  const score = await (await native.loadFixed(artifact)).scoreWindow(TOKENS);
  assertNear(t, await (await torch.loadFixed(artifact)).scoreWindow(TOKENS), score, 1e-6 * score);
}

for (const planes of [1, 2, 3]) {
  test.serial(`${planes} absmean planes export to the same bytes and statistics`, async (t) => {
    const [source, settings] = [
      writeModel(GEOMETRY, withHardRows),
      settingsOf({ planes, seqLen: TOKENS.length }),
    ];
    const students = [await torch.loadStudent(source, settings), await native.loadStudent(source, settings)];

    await assertSameExport(t, source, students, (student) => exportOf(student, source.architecture, planes));
  });
}

test.serial('a trained ladder exports to the same bytes from one checkpoint', async (t) => {
  const source = writeStart(GEOMETRY);
  const settings = settingsOf({ quantiser: { kind: 'ladder', gainRate: 0.5 }, seqLen: TOKENS.length });
  const students = [await torch.loadStudent(source, settings), await native.loadStudent(source, settings)];
  const ranges = stateRanges(source.architecture, 3, gainsOf(source.architecture));

  await lossesOf(students[0], STEPS);
  await students[0].save(ranges);
  await students[1].restore(STEPS.length, ranges);

  await assertSameExport(t, source, students, (student) => ladderExportOf(student, source.architecture));
});

for (const trainsCodes of [false, true]) {
  const codes = trainsCodes ? 'trained' : 'frozen';

  test.serial(
    `blocks with ${codes} codes train alike, and export the same bytes from one checkpoint`,
    async (t) => {
      const source = writeBlocks({ ...GEOMETRY, hidden: 64, intermediate: 320, heads: 4, headDim: 16 });
      const quantiser = { kind: 'blocks', gainRate: 0.5, trainsCodes };
      const settings = settingsOf({ quantiser, seqLen: TOKENS.length, clipNorm: 0.5 });
      const students = [
        await torch.loadStudent(source, settings),
        await native.loadStudent(source, settings),
      ];
      const ranges = stateRanges(source.architecture, 3, blockGainsOf(source, trainsCodes));

      const [found, expected] = [await lossesOf(students[0], STEPS), await lossesOf(students[1], STEPS)];
      expected.forEach((loss, index) => assertNear(t, found[index], loss, 2e-4, `loss ${index + 1}`));
      await students[0].save(ranges);
      await students[1].restore(STEPS.length, ranges);

      await assertSameExport(t, source, students, (student) => blocksExportOf(student, source));
    },
  );
}

test.serial('a widened student starts from the same masters', async (t) => {
  const sourceIndices = [...Array(GEOMETRY.intermediate).keys(), 7, 0, 7];
  const shares = sourceIndices.map((_, unit) => 1 / (1 + (unit % 7)));
  const source = { ...writeModel(GEOMETRY), widening: { sourceIndices, shares } };
  const mastersOf = async (engine) => {
    const ranges = stateRanges({ ...source.architecture, intermediate: sourceIndices.length });
    await (await engine.loadStudent(source, settingsOf({ seqLen: 2 }))).save(ranges);
    return readFileSync(ranges[0].path);
  };

  t.deepEqual(await mastersOf(torch), await mastersOf(native));
});

test.serial('both engines draw the same samples', async (t) => {
  const source = writeModel(GEOMETRY);
  const draws = Array.from(uniform('draws', TOKENS.length), (value) => (value + 1) / 2);
  const readSampleSettings = async (engine) => {
    const path = scratchFile();
    await (await engine.loadFixed(source)).writeSamples([{ tokens: TOKENS, draws }], 12, { path, offset: 0 });
    return new Uint8Array(readFileSync(path)).buffer;
  };

  const [found, expected] = [await readSampleSettings(torch), await readSampleSettings(native)];

  const idsOf = (pairs) => new Uint32Array(pairs).filter((_, index) => index % 2 === 0);
  t.deepEqual(idsOf(found), idsOf(expected));
  const weights = new Float32Array(found);
  new Float32Array(expected).forEach((weight, index) => assertNear(t, weights[index], weight, 1e-6));
});
