/** Steps of several windows, clipped and scheduled, against PyTorch's autograd and AdamW. */
import { readdirSync, readFileSync } from 'node:fs';
import { basename } from 'node:path';
import test from 'ava';
import { createNativeEngine } from '../../dist/recipes/campaign/engine/native.js';
import { assertNear, loadFixture, resultsOf, settingsOf, stateOf } from './support/driving.js';
import { gainsOf, writeStart } from './support/ladder.js';
import { generatedSteps, matricesOf, writeModel } from './support/models.js';
import { assertSummary } from './support/summaries.js';

const engine = createNativeEngine();
const FIXTURES = new URL('fixtures/training/', import.meta.url);

for (const file of readdirSync(FIXTURES)) {
  const name = basename(file, '.json');
  const { geometry, settings: common } = loadFixture(name);
  const { windowsPerStep, entries, gainRate, absmean, ladder } = JSON.parse(
    readFileSync(new URL(file, FIXTURES), 'utf8'),
  );

  async function assertTrains(t, source, overrides, expected, gains) {
    const settings = settingsOf({ ...common, ...overrides, windowsPerStep, clipNorm: expected.clipNorm });
    const steps = generatedSteps(geometry.vocab, settings.seqLen, expected.rates.length, {
      windowsPerStep,
      entries: settings.teacher.entries,
    }).map((step, index) => ({ ...step, lr: expected.rates[index] }));
    const matrices = matricesOf(source.architecture).map((matrix) => ({
      ...matrix,
      count: matrix.rows * matrix.cols,
    }));
    const student = await engine.loadStudent(source, settings);

    const results = await resultsOf(student, steps.slice(0, 1));
    const { m } = await stateOf(student, source.architecture, gains);
    for (const { name: part, start, count } of [...matrices, ...gains]) {
      const gradient = Float64Array.from(
        m.subarray(start, start + count),
        (moment) => moment / (1 - settings.adam.beta1),
      );
      assertSummary(t, gradient, expected.clippedGradients[part], 5e-5, `gradient of ${part}`);
    }

    results.push(...(await resultsOf(student, steps.slice(1, 2))));
    const { masters } = await stateOf(student, source.architecture, gains);
    for (const { name: part, start, count } of matrices) {
      assertSummary(t, masters.subarray(start, start + count), expected.afterTwoSteps[part], 1e-4, part);
    }
    for (const { name: part, start, count } of gains) {
      const changes = Float64Array.from(masters.subarray(start, start + count), (gain) => gain - 1);
      assertSummary(t, changes, expected.afterTwoSteps[part], 2e-3, part);
    }

    // A master or a scale within rounding of a threshold can cross it a step sooner on one side.
    results.push(...(await resultsOf(student, steps.slice(2))));
    results.forEach(({ step, loss, gradientNorm }, index) => {
      const [tolerance, norm] = [step === 1 ? 1e-5 : 2e-4, expected.gradientNorms[index]];
      assertNear(t, loss, expected.losses[index], tolerance, `loss ${step}`);
      assertNear(t, gradientNorm, norm, 5 * tolerance * norm, `gradient norm ${step}`);
    });
  }

  test(`${name}: an absmean student of a sparse teacher trains as PyTorch does`, (t) =>
    assertTrains(t, writeModel(geometry), { teacher: { kind: 'sparse', entries } }, absmean, []));

  test(`${name}: a ladder student of a dense teacher trains as PyTorch does`, (t) => {
    const source = writeStart(geometry);
    return assertTrains(
      t,
      source,
      { quantiser: { kind: 'ladder', gainRate } },
      ladder,
      gainsOf(source.architecture),
    );
  });
}
