/** Checks that calibration's record fits the model, and that the artifact stays within the plan's size. */
import { fitsAxis, paddedMatrices, widthsOf } from '../blocks/padding.js';
import { byteLimit, floatAllowance, matrixSizes } from '../blocks/sizes.js';
import { blockType } from '../blocks/types.js';
import { studentShape } from '../derived.js';
import { stageFacts, type PreparedCampaign } from '../facts.js';
import { calibrationWindows, matrixBudget, MAX_LADDER_PLANES, vectorBytes } from '../ladder.js';
import type { BlockSettings, LadderSettings } from '../params.js';
import type { BlockCalibration, LadderCalibration } from '../records.js';
import { matricesOf, matrixLengths, sum } from '../tensors.js';
import { differences, type Problems } from './training.js';

const SECTION = 'quantisation.calibration';

function* checkPlanes(
  { facts, prepared }: PreparedCampaign,
  { bits }: LadderSettings,
  calibrated: LadderCalibration,
): Problems {
  const student = studentShape(prepared);
  const { rows_by_planes: rows, weights_by_planes: weights, matrix_bytes: bytes } = calibrated;
  yield* differences(
    SECTION,
    { kinds: rows.length, rows: sum(rows), weights: sum(weights) },
    {
      kinds: MAX_LADDER_PLANES,
      rows: sum(matricesOf(student).map((matrix) => matrix.rows)),
      weights: sum(matrixLengths(student)),
    },
  );
  const budget = matrixBudget(student, bits);
  if (bytes > budget) yield `the matrices take ${bytes} bytes, but ${bits} bits allow ${budget}`;
  const { artifact } = stageFacts(facts, 'export');
  if (artifact) {
    const expected = { tensor_bytes: bytes + vectorBytes(student) };
    yield* differences('quantisation', { tensor_bytes: artifact.tensor_bytes }, expected);
  }
}

function* checkTypes(
  { facts, prepared }: PreparedCampaign,
  settings: BlockSettings,
  calibrated: BlockCalibration,
): Problems {
  const student = studentShape(prepared);
  const { types, widths, matrix_bytes: bytes } = calibrated;
  const matrices = paddedMatrices(student, widths);
  yield* differences(
    SECTION,
    { types: types.length, matrix_bytes: bytes },
    { types: matrices.length, matrix_bytes: sum(matrixSizes(student, calibrated)) },
  );
  if (settings.padding === 'never') yield* differences(`${SECTION}.widths`, widths, widthsOf(student));
  for (const [index, name] of types.slice(0, matrices.length).entries()) {
    const [type, padded] = [blockType(name), matrices[index]];
    const isAllowed = settings.types?.includes(name) ?? true;
    if (padded && !(isAllowed && fitsAxis(type, padded.cols)))
      yield `${SECTION} gives ${padded.matrix.name} the type ${name}, which it cannot have`;
  }

  const wide = { ...student, ...widths };
  const fewest = bytes + vectorBytes(wide);
  const { artifact } = stageFacts(facts, 'export');
  const { tensor_bytes: tensorBytes = NaN, physical_bytes: fileBytes } = artifact ?? {
    tensor_bytes: fewest,
    physical_bytes: fewest,
  };
  if (!(tensorBytes >= fewest && tensorBytes <= bytes + floatAllowance(wide)))
    yield `quantisation.tensor_bytes is ${tensorBytes}, but the matrices and norms take ${fewest}`;
  const [what, taken] =
    settings.size === undefined ? ['tensors take', tensorBytes] : ['artifact takes', fileBytes];
  const limit = byteLimit(student, settings);
  if (taken > limit) yield `the ${what} ${taken} bytes, but the quantiser allows ${limit}`;
}

export function* checkCalibration(campaign: PreparedCampaign): Problems {
  const { params, facts, prepared } = campaign;
  const { quantiser } = params;
  const { calibrated, outputs, sealed } = stageFacts(facts, 'calibrate');
  if (!quantiser) return;
  if (!calibrated) {
    if (sealed || stageFacts(facts, 'train').segments.length > 0) yield 'the student was never calibrated';
    return;
  }
  yield* differences(
    SECTION,
    { digest: calibrated.digest, windows: calibrated.windows },
    {
      ...(sealed && { digest: [...outputs.values()][0]?.digest }),
      windows: calibrationWindows(params, prepared.windows).length,
    },
  );
  if (quantiser.kind === 'blocks' && 'types' in calibrated)
    yield* checkTypes(campaign, quantiser, calibrated);
  else if (quantiser.kind === 'ladder' && !('types' in calibrated))
    yield* checkPlanes(campaign, quantiser, calibrated);
  else yield `${SECTION} is of another quantiser than ${quantiser.kind}`;
}
