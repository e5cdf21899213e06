import { assertNear } from './driving.js';
import { noise, uniform } from './models.js';

/** Holds values to a fixture's summary of them, within a share of their typical size. */
export function assertSummary(t, values, { rms, projection, samples }, share, label) {
  const tolerance = share * rms;
  const direction = uniform('projection', values.length);
  const squares = values.reduce((total, value) => total + value * value, 0);
  const along = values.reduce((total, value, index) => total + value * direction[index], 0);
  assertNear(t, Math.sqrt(squares / values.length), rms, tolerance, `${label} rms`);
  assertNear(t, along / Math.sqrt(values.length), projection, tolerance, `${label} projection`);
  noise('samples', samples.length).forEach((bits, sample) => {
    assertNear(t, values[bits % values.length], samples[sample], tolerance, `${label} sample ${sample}`);
  });
}
