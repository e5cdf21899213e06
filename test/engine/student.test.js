/** The inputs that a student refuses, and its state afterwards. */
import { readFileSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import test from 'ava';
import { createNativeEngine } from '../../dist/recipes/campaign/engine/native.js';
import { TeacherWindowReader } from '../../dist/recipes/campaign/engine/teacher-window.js';
import { assertRefused, exportOf, lossesOf, settingsOf, stateOf, stateRanges } from './support/driving.js';
import {
  EMBEDDING,
  generatedSteps,
  matricesOf,
  scratchFile,
  TOY,
  writeModel,
  writeTeacher,
  writeToyWith,
} from './support/models.js';

const engine = createNativeEngine();
const source = writeModel(TOY);
const { architecture } = source;
/** Longer than the vocabulary, which upstream cannot train. */
const SEQ_LEN = 11;

const newSteps = (count, options) => generatedSteps(TOY.vocab, SEQ_LEN, count, options);
const newStudent = (overrides, model = source) =>
  engine.loadStudent(model, settingsOf({ seqLen: SEQ_LEN, ...overrides }));

/**
 * A corrupted step 2 must be refused with the state untouched, and a valid step 2 must still work.
 * With two windows the second is corrupted, so the first has already added its gradient.
 */
const refusesSecondStep = test.macro(async (t, corrupt, kind, ...fragments) => {
  for (const windowsPerStep of [1, 2]) {
    const steps = () => newSteps(2, { windowsPerStep });
    const [student, undisturbed] = [
      await newStudent({ windowsPerStep }),
      await newStudent({ windowsPerStep }),
    ];
    await lossesOf(student, steps().slice(0, 1));
    const before = await stateOf(student, architecture);
    await assertRefused(t, lossesOf(student, [corrupt(steps()[1])]), kind, ...fragments);
    t.deepEqual(await stateOf(student, architecture), before);
    t.deepEqual(await lossesOf(student, steps().slice(1)), (await lossesOf(undisturbed, steps())).slice(1));
    t.deepEqual(await stateOf(student, architecture), await stateOf(undisturbed, architecture));
  }
});

const changed = (changes) => (input) => ({ ...input, ...changes });
const inLastWindow = (corrupt) => (input) => ({
  ...input,
  windows: input.windows.with(-1, corrupt(input.windows.at(-1))),
});
const changedWindow = (changes) => inLastWindow(changed(changes));

const flipLastBit = inLastWindow((window) => {
  const bytes = readFileSync(window.teacher.path);
  bytes[bytes.length - 1] ^= 1;
  writeFileSync(window.teacher.path, bytes);
  return window;
});

const cutTeacherShort = inLastWindow((window) => {
  truncateSync(window.teacher.path, statSync(window.teacher.path).size - 1);
  return window;
});

const moveTeacher = inLastWindow(({ tokens, teacher }) => ({
  tokens,
  teacher: { ...teacher, path: `${teacher.path}.gone` },
}));
const nanTeacher = writeTeacher(new Float32Array(SEQ_LEN * TOY.vocab).fill(NaN, -1));

test('a changed teacher window is refused', refusesSecondStep, flipLastBit, 'altered', 'step 2');
test('a short teacher file is refused', refusesSecondStep, cutTeacherShort, 'altered', 'step 2');
test('a missing teacher file is refused', refusesSecondStep, moveTeacher, 'input', '.gone');
test(
  'a non-finite loss is refused',
  refusesSecondStep,
  changedWindow({ teacher: nanTeacher }),
  'stage',
  'step 2',
);
test('a repeated step is refused', refusesSecondStep, changed({ step: 1 }), 'stage', 'next step is 2');
test('a skipped step is refused', refusesSecondStep, changed({ step: 3 }), 'stage', 'next step is 2');
test('a short window is refused', refusesSecondStep, changedWindow({ tokens: [1, 2] }), 'input', '11 tokens');
test(
  'an out-of-vocabulary token is refused',
  refusesSecondStep,
  changedWindow({ tokens: Array(SEQ_LEN).fill(8) }),
  'input',
  'token 8',
);

test('a step of no windows is refused', refusesSecondStep, changed({ windows: [] }), 'input', '0 windows');
test('a negative learning rate is refused', refusesSecondStep, changed({ lr: -1 }), 'input', 'lr');

test('a gradient whose norm is not finite is refused before any update', async (t) => {
  const student = await newStudent({ clipNorm: 1 });
  const before = await stateOf(student, architecture);
  const teacher = writeTeacher(new Float32Array(SEQ_LEN * TOY.vocab).fill(1e30));

  await assertRefused(
    t,
    lossesOf(student, newSteps(1).map(changedWindow({ teacher }))),
    'stage',
    'gradient at step 1',
  );

  t.deepEqual(await stateOf(student, architecture), before);
  t.deepEqual(
    await lossesOf(student, newSteps(2)),
    await lossesOf(await newStudent({ clipNorm: 1 }), newSteps(2)),
  );
});

test('a teacher window larger than any memory fails with its size', (t) => {
  t.like(
    t.throws(() => new TeacherWindowReader({ seqLen: 2 ** 24, vocab: 2 ** 24 }), {
      message: /1125899906842624 bytes/,
    }),
    { kind: 'stage' },
  );
});

test('training goes no further than its consumer has asked', async (t) => {
  const student = await newStudent();
  const steps = newSteps(3);
  for await (const { step } of student.train(steps)) if (step === 1) break;
  t.is((await lossesOf(student, steps.slice(1))).length, 2);
});

test('an update that overflows names the step, and nothing is saved until a restore', async (t) => {
  const student = await newStudent();
  const ranges = stateRanges(architecture);
  await student.save(ranges);
  const score = await student.scoreWindow([1, 2, 3]);

  await assertRefused(
    t,
    lossesOf(student, newSteps(1).map(changed({ lr: 3e38 }))),
    'stage',
    'step 1',
    'non-finite',
  );
  await assertRefused(t, student.save(ranges), 'stage', 'restore a checkpoint');
  await assertRefused(t, exportOf(student, architecture, 2), 'stage', 'restore a checkpoint');
  await student.restore(0, ranges);
  t.is(await student.scoreWindow([1, 2, 3]), score);
});

test('a restore must cover every element exactly once', async (t) => {
  const student = await newStudent();
  const ranges = stateRanges(architecture, 2);
  await student.save(ranges);
  await assertRefused(t, student.restore(1, ranges.slice(0, -1)), 'input', 'array v', 'exactly once');
  await assertRefused(
    t,
    student.restore(1, ranges.with(1, ranges[0])),
    'input',
    'array masters',
    'exactly once',
  );
  const overlong = ranges.with(1, { ...ranges[1], count: ranges[1].count + 1 });
  await assertRefused(t, student.restore(1, overlong), 'input', 'runs past');
  await assertRefused(t, student.save(overlong), 'input', 'runs past');
  t.is((await lossesOf(student, newSteps(1))).length, 1);
});

test('a short or non-finite shard is refused, and the half-restored student with it', async (t) => {
  const student = await newStudent();
  const ranges = stateRanges(architecture);
  await student.save(ranges);
  const { path, offset } = ranges[1];
  writeFileSync(path, readFileSync(path).fill(0xff, offset, offset + 4));
  await assertRefused(t, student.restore(1, ranges), 'input', path, 'non-finite');
  truncateSync(path, offset + 4);
  await assertRefused(t, student.restore(1, ranges), 'input', path, 'cut short');
  await assertRefused(t, lossesOf(student, newSteps(1)), 'stage', 'restore a checkpoint');
});

test('saving leaves the bytes around a range alone', async (t) => {
  const path = scratchFile('head....tail');
  await (await newStudent()).save([{ array: 'm', start: 3, count: 1, path, offset: 4 }]);
  t.is(readFileSync(path, 'latin1'), 'head\0\0\0\0tail');
});

test('a full disk is a storage failure', async (t) => {
  const full = { path: '/dev/full', offset: 0 };
  const student = await newStudent();
  const writes = [
    () => student.save([{ ...full, array: 'masters', start: 0, count: 1 }]),
    () => student.exportWeights(matricesOf(architecture).map(() => full)),
    async () => (await engine.loadFixed(source)).writeProbabilities([[1]], full),
  ];
  for (const write of writes) await assertRefused(t, write(), 'storage', full.path, 'No space');
});

test('export refuses a scale that is too large for f16, and a wrong number of targets', async (t) => {
  const student = await newStudent({}, writeToyWith(EMBEDDING, Array(TOY.hidden).fill(65520)));
  await assertRefused(t, exportOf(student, architecture, 2), 'stage', EMBEDDING, 'row 0', 'too large');
  await assertRefused(t, (await newStudent()).exportWeights([]), 'input', '8 matrices');
});

test('a student takes one step at a time, and none once it is closed', async (t) => {
  const student = await newStudent();
  const running = lossesOf(student, newSteps(1));
  await t.throwsAsync(lossesOf(student, newSteps(1)), { message: /another step/ });
  await running;
  await student.close();
  await student.close();
  await t.throwsAsync(student.scoreWindow([1, 2]), { message: /closed/ });
  await t.throwsAsync(lossesOf(student, newSteps(1)), { message: /closed/ });
});
