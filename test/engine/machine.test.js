/** How the engine chooses its threads and instruction set, and predicts its memory use. */
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import test from 'ava';
import { quotaCores } from '../../dist/recipes/campaign/engine/cores.js';
import { createNativeEngine } from '../../dist/recipes/campaign/engine/native.js';
import { settingsOf, stateRanges } from './support/driving.js';
import { gainsOf, writeStart } from './support/ladder.js';
import { assertBounded, GEOMETRY } from './support/memory.js';
import { generatedSteps, scratchFile, writeModel } from './support/models.js';

function withVariables(t, variables) {
  const original = process.env;
  process.env = { ...original, ...variables };
  t.teardown(() => (process.env = original));
}

test.serial('variables choose the threads and the instruction set, and options override them', async (t) => {
  withVariables(t, { TRITIUM_THREADS: '5', TRITIUM_ISA: 'portable' });
  t.like(await createNativeEngine().identify(), { name: 'native', threads: 5, instructionSet: 'portable' });
  const options = { threads: 3, instructionSet: 'reference' };
  t.like(await createNativeEngine(options).identify(), options);
});

for (const [variable, value] of [
  ['TRITIUM_THREADS', '0'],
  ['TRITIUM_THREADS', '1.5'],
  ['TRITIUM_THREADS', '1025'],
  ['TRITIUM_ISA', 'mmx'],
]) {
  test.serial(`${variable}=${value} is refused`, (t) => {
    withVariables(t, { [variable]: value });
    const error = t.throws(() => createNativeEngine(), {
      message: new RegExp(`^${variable} is "${value}".*set it to`),
    });
    t.is(error.kind, 'input');
  });
}

function quotaOfTree(files) {
  const root = `${scratchFile()}.tree`;
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), `${text}\n`);
  }
  return quotaCores(root);
}

test('the quota is the tightest among a control group and its ancestors', (t) => {
  const unified = {
    'proc/self/cgroup': '0::/jobs/7/step',
    'sys/fs/cgroup/jobs/cpu.max': '250000 100000',
    'sys/fs/cgroup/jobs/7/cpu.max': '400000 100000',
    'sys/fs/cgroup/jobs/7/step/cpu.max': 'max 100000',
  };
  t.is(quotaOfTree(unified), 2.5);
  const legacy = {
    'proc/self/cgroup': '5:cpuset:/other\n4:cpu,cpuacct:/docker/hidden',
    'sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us': '50000',
    'sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us': '100000',
  };
  t.is(quotaOfTree(legacy), 0.5);
  t.is(quotaOfTree({ ...legacy, 'sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us': '-1' }), Infinity);
  t.is(quotaOfTree({}), Infinity);
});

test('studentBytes bounds the measured peak closely, recomputing lowers it, and closing frees it', (t) => {
  const source = writeModel(GEOMETRY);
  const steps = generatedSteps(GEOMETRY.vocab, 256, 1);

  const [kept, recomputed] = [false, true].map((recomputeActivations) => {
    const settings = settingsOf({ seqLen: 256, recomputeActivations });
    return assertBounded(t, { source, settings, steps, ranges: stateRanges(source.architecture) });
  });
  t.true(recomputed < 0.8 * kept, `${recomputed} against ${kept}`);
});

test('studentBytes counts levels, a whole gradient and a live teacher', (t) => {
  const source = writeStart(GEOMETRY);
  const settings = settingsOf({
    quantiser: { kind: 'ladder', gainRate: 1 },
    teacher: { kind: 'live', model: source },
    seqLen: 16,
    clipNorm: 1,
  });
  const steps = [{ step: 1, lr: 0.01, windows: [{ tokens: Array(16).fill(1), teacher: null }] }];
  assertBounded(t, {
    source,
    settings,
    steps,
    ranges: stateRanges(source.architecture, 1, gainsOf(source.architecture)),
  });
});
