/** Compares a student's steps with those of PyTorch's autograd, clipping and AdamW. */
import { assertNear, resultsOf, settingsOf, stateOf } from './driving.js';
import { generatedSteps, matricesOf } from './models.js';
import { assertSummary } from './summaries.js';

/** `expected` is what scripts/make_training_fixtures.py records, and `gains` the last sections of the state. */
export async function assertTrains(t, engine, { source, settings: given, gains }, expected) {
  const settings = settingsOf({ ...given, clipNorm: expected.clipNorm });
  const steps = generatedSteps(source.architecture.vocab, settings.seqLen, expected.rates.length, {
    windowsPerStep: settings.windowsPerStep,
    entries: settings.teacher.entries,
  }).map((step, index) => ({ ...step, lr: expected.rates[index] }));
  const hasMasters = settings.quantiser.trainsCodes ?? true;
  const matrices = (hasMasters ? matricesOf(source.architecture) : []).map((matrix) => ({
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
