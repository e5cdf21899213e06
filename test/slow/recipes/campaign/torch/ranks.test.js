// Two gloo ranks under torchrun, on one node and on two that meet on the loopback.
import { copyFileSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import test from 'ava';
import { digestFile } from '../../../../../dist/platform/hashing/digest.js';
import { createNativeEngine } from '../../../../../dist/recipes/campaign/engine/native.js';
import { blockGainsOf, quantisedBy } from '../../../../engine/support/blocks.js';
import { calibrationWindows } from '../../../../engine/support/calibrating.js';
import {
  assertNear,
  assertRefused,
  lossesOf,
  settingsOf,
  stateRanges,
} from '../../../../engine/support/driving.js';
import { scratchFile, writeModel } from '../../../../engine/support/models.js';
import { until } from '../../../../support/sandbox.js';
import { GEOMETRY, SEQ_LEN, stepsFor } from './cases.js';
import { processesWith, torchEngine } from './support.js';

const model = writeModel(GEOMETRY);
const settings = settingsOf({ seqLen: SEQ_LEN, windowsPerStep: 2, clipNorm: 0.5 });
const steps = stepsFor({ count: 6, windows: 2, teacher: 'dense' });

// The second node starts in another folder, so a relative path names another file there.
const [here, there] = ['here', 'there'].map((name) => `${scratchFile()}-${name}`);
[here, there].forEach((folder) => mkdirSync(folder));
process.chdir(here);

const mark = (name) => ({ TORCH_TEST: `${process.pid}-${name}` });
const oneNode = torchEngine({ nodes: 1, ranks_per_node: 2 }, mark('one'));
const twoNodes = torchEngine(
  { nodes: 2, ranks_per_node: 1 },
  { ...mark('two'), TRITIUM_NODE_COMMAND: `env -C ${there}`, GLOO_SOCKET_IFNAME: 'lo' },
);
test.after.always(() => Promise.all([oneNode.close(), twoNodes.close()]));

for (const [name, engine] of Object.entries({ 'one node': oneNode, 'two nodes': twoNodes })) {
  test.serial(`two ranks on ${name} agree with one engine that takes two windows a step`, async (t) => {
    const alone = await createNativeEngine({ threads: 1 }).loadStudent(model, settings);
    const expected = await lossesOf(alone, steps);
    const student = await engine.loadStudent(model, settings);

    for await (const { step, loss, elapsedMs, ranks } of student.train(steps)) {
      assertNear(t, loss, expected.shift(), 2e-4, `the loss of step ${step}`);
      t.is(elapsedMs, Math.max(ranks[0].elapsedMs, ranks[1].elapsedMs));
    }

    t.deepEqual(expected, []);
    await t.notThrowsAsync(student.save(stateRanges(model.architecture)));
  });
}

test.serial(
  'averaging during the backward pass changes no bit of two ranks, whose sums have one order',
  async (t) => {
    const lossesWith = async (overlapsAveraging) =>
      lossesOf(await oneNode.loadStudent(model, { ...settings, overlapsAveraging }), steps);

    t.deepEqual(await lossesWith(true), await lossesWith(false));
  },
);

test.serial('one rank of two calibrates blocks, and both train them as one engine does', async (t) => {
  const source = writeModel({
    ...GEOMETRY,
    layers: 1,
    hidden: 32,
    intermediate: 32,
    heads: 2,
    kvHeads: 1,
    headDim: 16,
  });
  const calibrator = await oneNode.loadCalibrator(source, { seqLen: SEQ_LEN, compute: 'exact' });
  await calibrator.observe(calibrationWindows(GEOMETRY.vocab, SEQ_LEN, 2));
  const start = await quantisedBy(calibrator, source);
  await calibrator.close();

  for (const trainsCodes of [false, true]) {
    const training = { ...settings, quantiser: { kind: 'blocks', gainRate: 2, trainsCodes } };
    const expected = await lossesOf(
      await createNativeEngine({ threads: 1 }).loadStudent(start, training),
      steps,
    );
    const student = await oneNode.loadStudent(start, training);

    const found = await lossesOf(student, steps);

    expected.forEach((loss, index) => assertNear(t, found[index], loss, 2e-4, `loss ${index + 1}`));
    await t.notThrowsAsync(
      student.save(stateRanges(start.architecture, 1, blockGainsOf(start, trainsCodes))),
    );
  }
});

test.serial('a rank with another plan is refused', async (t) => {
  writeFileSync('plan.json', '{"steps": 5}');
  const digest = (await digestFile('plan.json')).replace('blake3:', '');
  copyFileSync('plan.json', join(there, 'plan.json'));
  await twoNodes.confirmPlan('plan.json', digest);

  writeFileSync(join(there, 'plan.json'), '{"steps": 6}');

  await assertRefused(
    t,
    twoNodes.confirmPlan('plan.json', digest),
    'altered',
    'rank 1 disagrees on the plan',
  );
});

test.serial(
  'weights that differ between ranks are caught when they are loaded, and are never saved',
  async (t) => {
    const student = await twoNodes.loadStudent(model, settings);
    const ranges = stateRanges(model.architecture).map((range) => ({ ...range, path: range.array }));
    for (const { path } of ranges) writeFileSync(path, '');
    await student.save(ranges);
    for (const { path } of ranges) copyFileSync(path, join(there, path));
    await student.restore(0, ranges);
    await lossesOf(student, steps.slice(0, 1));
    await student.save(ranges);

    await assertRefused(t, student.restore(1, ranges), 'altered', 'rank 1 disagrees on the weights to start');
    await lossesOf(student, steps.slice(1, 2));

    await assertRefused(t, student.save(ranges), 'stage', 'rank 1 disagrees on the weights', 'diverged');
  },
);

test.serial("one rank's error keeps its kind, and ends every process", async (t) => {
  const student = await twoNodes.loadStudent(model, settings);
  const damaged = structuredClone(steps);
  damaged[2].windows[1].teacher.digest = '0'.repeat(64);
  const living = () => processesWith(`TORCH_TEST=${mark('two').TORCH_TEST}`);
  t.is(living().length, 4);

  await assertRefused(t, lossesOf(student, damaged), 'altered', 'step 3');

  await until(() => living().length === 0, 'both torchruns and both ranks to end');
});

test.serial('the rank that died is blamed, and not the one that missed it in a collective', async (t) => {
  const student = await oneNode.loadStudent(model, settings);
  const [victim] = processesWith(`TORCH_TEST=${mark('one').TORCH_TEST}`, 'RANK=1');
  process.kill(victim, 'SIGSTOP');
  const losses = lossesOf(student, steps);
  await sleep(500);

  // A busy worker hears of the death and of rank 0's error at once.
  process.kill(victim, 'SIGKILL');
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 500);

  await assertRefused(t, losses, 'stage', 'rank 1 died');
});
