import { assertNear } from './driving.js';
import { noise, uniform } from './models.js';

/** Compares values with a fixture's summary of them, with a tolerance relative to their RMS. */
export function assertSummary(t, values, { rms, projection, samples }, relativeTolerance, label) {
  const tolerance = relativeTolerance * rms;
  const direction = uniform('projection', values.length);
  const squares = values.reduce((total, value) => total + value * value, 0);
  const along = values.reduce((total, value, index) => total + value * direction[index], 0);
  assertNear(t, Math.sqrt(squares / values.length), rms, tolerance, `${label} rms`);
  assertNear(t, along / Math.sqrt(values.length), projection, tolerance, `${label} projection`);
  noise('samples', samples.length).forEach((bits, sample) => {
    assertNear(t, values[bits % values.length], samples[sample], tolerance, `${label} sample ${sample}`);
  });
}
