// The torch engine beside the native one, and its processes. Each start imports PyTorch, so tests share them.
import { execFileSync } from 'node:child_process';
import { symlinkSync } from 'node:fs';
import test from 'ava';
import { createNativeEngine } from '../../../../../dist/recipes/campaign/engine/native.js';
import {
  assertNear,
  assertRefused,
  lossesOf,
  probabilitiesOf,
  settingsOf,
} from '../../../../engine/support/driving.js';
import { generatedSteps, generatedTokens, writeModel } from '../../../../engine/support/models.js';
import { Sandbox, until } from '../../../../support/sandbox.js';
import { GEOMETRY, savedState, SEQ_LEN, setUps, stepsFor } from './cases.js';
import { processesWith, torchEngine } from './support.js';

const MARK = `TORCH_TEST=${process.pid}`;
const native = createNativeEngine({ threads: 1 });
const torch = torchEngine(undefined, { TORCH_TEST: String(process.pid) });
test.after.always(() => torch.close());

const FAMILIES = {
  llama: {},
  qwen2: { qkvBias: true, tiedHead: false },
  qwen3: { qkNorm: true, headDim: 8 },
};
const HELD_OUT = generatedTokens(GEOMETRY.vocab, SEQ_LEN, 99);

function assertAllNear(t, actual, expected, tolerance) {
  t.is(actual.length, expected.length);
  expected.forEach((value, index) => assertNear(t, actual[index], value, tolerance, `element ${index}`));
}

async function onBoth(work) {
  return [await work(torch), await work(native)];
}

for (const [family, traits] of Object.entries(FAMILIES)) {
  const model = writeModel({ ...GEOMETRY, ...traits });

  test.serial(`${family}: both engines give the same scores and probabilities`, async (t) => {
    for (const naivePlanes of [undefined, 2]) {
      const [found, expected] = await onBoth(async (engine) => {
        const fixed = await engine.loadFixed(model, { naivePlanes });
        const figures = [await fixed.scoreWindow(HELD_OUT), ...(await probabilitiesOf(fixed, [HELD_OUT]))];
        await fixed.close();
        const pair = await engine.loadPair(model, model, { naivePlanes });
        const { loss, referenceLoss, divergence, agreements } = await pair.compareWindow(HELD_OUT);
        await pair.close();
        return [...figures, loss, referenceLoss, divergence, agreements];
      });
      assertAllNear(t, found, expected, 2e-5);
    }
  });

  for (const [name, setUp] of Object.entries(setUps)) {
    test.serial(`${family}, ${name}: both train alike, also from the other's checkpoint`, async (t) => {
      const { source, settings, steps } = await setUp(model, torch);
      const students = await onBoth((engine) => engine.loadStudent(source, settings));
      const compare = async (work) =>
        assertAllNear(t, await work(students[0]), await work(students[1]), 2e-4);

      await compare((student) => lossesOf(student, steps.slice(0, 3)));
      const states = [
        await savedState(students[0], source, settings),
        await savedState(students[1], source, settings),
      ];
      // Steps that the checkpoint lacks show that it is really read.
      await compare((student) => lossesOf(student, steps.slice(3)));
      const expected = await students[1].scoreWindow(HELD_OUT);
      await students[0].restore(3, states[1]);
      await students[1].restore(3, states[0]);
      await compare((student) => lossesOf(student, steps.slice(3)));

      for (const student of students) {
        assertNear(t, await student.scoreWindow(HELD_OUT), expected, 2e-3);
        await student.close();
      }
    });
  }
}

const toy = writeModel(GEOMETRY);
const loadToy = () => torch.loadStudent(toy, settingsOf({ seqLen: SEQ_LEN }));

test.serial('an error keeps its kind, and the engine stays usable', async (t) => {
  const steps = generatedSteps(GEOMETRY.vocab, SEQ_LEN, 9);
  steps[3].windows[0].teacher.digest = '0'.repeat(64);
  const student = await loadToy();

  await assertRefused(t, lossesOf(student, steps), 'altered', 'step 4');
  await student.close();

  t.is((await lossesOf(await loadToy(), steps.slice(0, 3))).length, 3);
});

test.serial('steps are sent ahead of their results, and all that were sent are taken', async (t) => {
  const student = await loadToy();
  const seen = { drawn: 0, taken: 0, mostAhead: 0 };
  function* inputs() {
    for (const input of stepsFor({ count: 200, windows: 1, teacher: 'dense' })) {
      if (seen.taken >= 10) return;
      seen.drawn++;
      yield input;
    }
  }

  for await (const { step } of student.train(inputs())) {
    seen.taken = step;
    seen.mostAhead = Math.max(seen.mostAhead, seen.drawn - step);
  }

  t.true(seen.mostAhead >= 1);
  t.true(seen.drawn < 200);
  t.is(seen.taken, seen.drawn);
});

test.serial('the engine outlasts SIGTERM, and gives its last output when it crashes', async (t) => {
  const fixed = await torch.loadFixed(toy);
  const [pid] = processesWith(MARK);

  process.kill(pid, 'SIGTERM');
  t.true((await fixed.scoreWindow(HELD_OUT)) > 0);
  process.kill(pid, 'SIGSEGV');
  await until(() => processesWith(MARK).length === 0);

  await assertRefused(t, fixed.scoreWindow(HELD_OUT), 'stage', 'was ended by SIGSEGV', 'Segmentation fault');
  await t.notThrowsAsync(fixed.close());
});

test('setup accepts an environment that has the pins, and doctor then finds it', async (t) => {
  const box = new Sandbox(t);
  const prefix = execFileSync('python3', ['-c', 'import sys; print(sys.prefix)'], { encoding: 'utf8' });
  symlinkSync(prefix.trim(), box.path('engine'));
  Object.assign(box.env, { TRITIUM_ENVIRONMENTS: box.work, TRITIUM_ENGINE_PYTHON: '', PIP_NO_INDEX: '1' });
  const python = box.path('engine/bin/python');

  t.deepEqual(await box.json('setup', '--engine'), { engine_python: python });

  const { checks } = JSON.parse((await box.tritium('doctor', '--json')).stdout);
  t.like(checks.at(-1), {
    name: 'engine',
    state: 'ok',
    detail: `${python} has the packages for campaigns on GPUs`,
  });
});
