/** Checks the error of `fast` against `exact`, within the bounds in docs/engine.md. */
import { readdirSync } from 'node:fs';
import { basename } from 'node:path';
import test from 'ava';
import { createNativeEngine, instructionSets } from '../../dist/recipes/campaign/engine/native.js';
import { assertNear, assertRefused, loadFixture, lossesOf, settingsOf, stateOf } from './support/driving.js';
import { gainsOf, writeStart } from './support/ladder.js';
import { generatedSteps, generatedValues, matricesOf, writeModel } from './support/models.js';

const FIRST_LOSS = 1e-3;
const LATER_LOSSES = 1e-2;
const GRADIENT = 0.15;
/** A gradient with a smaller error than this cannot have gone through int8 quantisation. */
const ROUNDED = 1e-3;

const engine = createNativeEngine();

function relativeDistance(values, expected) {
  const norm = (of) => Math.sqrt(of.reduce((total, value) => total + value * value, 0));
  return norm(expected.map((value, index) => value - values[index])) / norm(expected);
}

const fixtures = readdirSync(new URL('fixtures', import.meta.url)).filter((file) => file.endsWith('.json'));

for (const name of fixtures.map((file) => basename(file, '.json'))) {
  for (const kind of ['absmean', 'ladder']) {
    test(`${name}: a fast ${kind} student's gradients and losses are near the exact ones`, async (t) => {
      const { geometry, settings } = loadFixture(name);
      const source = kind === 'ladder' ? writeStart(geometry) : writeModel(geometry);
      const gains = kind === 'ladder' ? gainsOf(source.architecture) : [];
      const quantiser = { kind, planes: settings.planes, gainRate: 0.1 };
      const steps = generatedSteps(geometry.vocab, settings.seqLen, 10, { lr: settings.adam.lr });
      async function train(compute) {
        const student = await engine.loadStudent(source, settingsOf({ ...settings, quantiser, compute }));
        const score = await student.scoreWindow(steps[0].windows[0].tokens);
        const first = await lossesOf(student, steps.slice(0, 1));
        // After one step, the first moment is a fixed fraction of the gradient.
        const { m } = await stateOf(student, source.architecture, gains);
        return { score, m, losses: [...first, ...(await lossesOf(student, steps.slice(1)))] };
      }

      const [exact, fast] = [await train('exact'), await train('fast')];

      t.is(fast.score, exact.score, 'scoring is exact in either mode');
      exact.losses.forEach((loss, index) =>
        assertNear(
          t,
          fast.losses[index],
          loss,
          loss * (index === 0 ? FIRST_LOSS : LATER_LOSSES),
          `loss ${index + 1}`,
        ),
      );
      for (const { name: part, start, rows, cols, count = rows * cols } of [
        ...matricesOf(source.architecture),
        ...gains,
      ]) {
        const distance = relativeDistance(...[fast, exact].map(({ m }) => m.subarray(start, start + count)));
        t.true(distance > ROUNDED && distance < GRADIENT, `the gradient of ${part} is off by ${distance}`);
      }
    });
  }
}

for (const instructionSet of instructionSets()) {
  test(`${instructionSet}: int8 quantisation does not hide an overflow`, async (t) => {
    const { geometry, settings } = loadFixture('qwen2-tied');
    const source = writeModel(geometry, (name, count) =>
      generatedValues(name, count).map((value) => (/gate_proj|up_proj/.test(name) ? value * 1e30 : value)),
    );
    const student = await createNativeEngine({ instructionSet }).loadStudent(
      source,
      settingsOf({ ...settings, compute: 'fast' }),
    );

    await assertRefused(
      t,
      lossesOf(student, generatedSteps(geometry.vocab, settings.seqLen, 1)),
      'stage',
      'the loss at step 1 is not finite',
    );
  });

  test(`${instructionSet}: each mode reports its own numerics version and the kernels that it uses`, async (t) => {
    const chosen = createNativeEngine({ instructionSet });

    t.like(await chosen.identify('fast'), { numerics: 2, instructionSet });
    t.like(await chosen.identify(), { numerics: 1, instructionSet: instructionSet.replace('-vnni', '') });
  });
}
