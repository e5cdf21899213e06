/** Whether calibration kept to the plan, and the artifact to the calibration. */
import type { Campaign } from './campaign.js';
import { stageFacts } from './facts.js';
import { studentOf } from './figures.js';
import { calibrationWindows, matrixBudget, MOST_LADDER_PLANES, vectorBytes } from './ladder.js';
import { differences, type Problems } from './problems.js';
import { matricesOf, matrixLengths, sum } from './tensors.js';

export function* checkCalibration({ params, facts, prepared }: Campaign): Problems {
  const { calibrated, outputs, sealed } = stageFacts(facts, 'calibrate');
  if (!params.quantiser) return;
  if (!calibrated) {
    if (sealed || stageFacts(facts, 'train').segments.length > 0) yield 'the student was never calibrated';
    return;
  }
  const student = studentOf(prepared);
  const { rows_by_planes: rows, weights_by_planes: weights, matrix_bytes: bytes } = calibrated;
  yield* differences(
    'quantisation.calibration',
    {
      digest: calibrated.digest,
      windows: calibrated.windows,
      kinds: rows.length,
      rows: sum(rows),
      weights: sum(weights),
    },
    {
      ...(sealed && { digest: [...outputs.values()][0]?.digest }),
      windows: calibrationWindows(params, prepared.windows).length,
      kinds: MOST_LADDER_PLANES,
      rows: sum(matricesOf(student).map((matrix) => matrix.rows)),
      weights: sum(matrixLengths(student)),
    },
  );
  const budget = matrixBudget(student, params.quantiser.bits);
  if (bytes > budget)
    yield `the matrices take ${bytes} bytes, but ${params.quantiser.bits} bits allow ${budget}`;
  const { artifact } = stageFacts(facts, 'export');
  if (artifact) {
    const expected = { tensor_bytes: bytes + vectorBytes(student) };
    yield* differences('quantisation', { tensor_bytes: artifact.tensor_bytes }, expected);
  }
}
