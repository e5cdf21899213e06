import { readdirSync } from 'node:fs';
import { basename } from 'node:path';
import test from 'ava';
import { createNativeEngine } from '../../dist/recipes/campaign/engine/native.js';
import {
  assertNear,
  loadFixture,
  lossesOf,
  probabilitiesOf,
  settingsOf,
  stateOf,
} from './support/driving.js';
import { generatedSteps, matricesOf, writeModel } from './support/models.js';
import { assertSummary } from './support/summaries.js';

const engine = createNativeEngine();

for (const file of readdirSync(new URL('fixtures', import.meta.url)).filter((entry) =>
  entry.endsWith('.json'),
)) {
  const name = basename(file, '.json');
  const fixture = loadFixture(name);
  const source = writeModel(fixture.geometry);
  const settings = settingsOf(fixture.settings);
  const steps = generatedSteps(source.architecture.vocab, settings.seqLen, fixture.losses.length, {
    lr: settings.adam.lr,
  });
  const { tokens } = steps[0].windows[0];

  for (const [form, options] of Object.entries({
    source: {},
    naive: { naivePlanes: settings.quantiser.planes },
  })) {
    test(`${name}: the ${form} model predicts and scores as transformers does`, async (t) => {
      const model = await engine.loadFixed(source, options);
      const logs = Float64Array.from(await probabilitiesOf(model, [tokens]), Math.log);
      assertSummary(t, logs, fixture[form].logProbabilities, 2e-6, 'log probabilities');
      assertNear(t, await model.scoreWindow(tokens), fixture[form].score, 1e-6 * fixture[form].score);
    });
  }

  test(`${name}: every matrix has the gradient that autograd gives`, async (t) => {
    const student = await engine.loadStudent(source, settings);
    await lossesOf(student, steps.slice(0, 1));
    const { m } = await stateOf(student, source.architecture);
    const gradients = Float64Array.from(m, (moment) => moment / (1 - settings.adam.beta1));
    for (const { name: matrix, rows, cols, start } of matricesOf(source.architecture)) {
      assertSummary(
        t,
        gradients.subarray(start, start + rows * cols),
        fixture.gradients[matrix],
        2e-5,
        matrix,
      );
    }
  });

  test(`${name}: ten steps have the losses of transformers with torch's AdamW`, async (t) => {
    const losses = await lossesOf(await engine.loadStudent(source, settings), steps);
    // A master within rounding of a threshold can change its trit a step sooner on one side.
    fixture.losses.forEach((loss, index) => assertNear(t, losses[index], loss, 2e-4, `step ${index + 1}`));
  });
}
