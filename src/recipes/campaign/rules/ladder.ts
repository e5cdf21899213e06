/** The sizes of a ladder model, in which each row has one scale and its own number of planes. */
import type { CampaignParams } from './params.js';
import type { Dimensions, LadderCalibration } from './records.js';
import { windowOrder, windowsPerStep } from './schedule.js';
import { F32_BYTES, matricesOf, parameterCount, sum, vectorsOf } from './tensors.js';

export const MAX_LADDER_PLANES = 4;
export const TRITS_PER_BYTE = 5;
/** A row's count of planes, and its f16 scale. */
const ROW_OVERHEAD_BYTES = 3;

function rowBytes(cols: number, planes: number): number {
  return ROW_OVERHEAD_BYTES + Math.ceil((planes * cols) / TRITS_PER_BYTE);
}

/** Returns the size of one matrix in an artifact, given the planes of each row. */
export function ladderBytes(cols: number, planes: Uint8Array): number {
  return planes.reduce((total, count) => total + rowBytes(cols, count), 0);
}

export function vectorBytes(model: Dimensions): number {
  return F32_BYTES * sum(vectorsOf(model).map(({ length }) => length));
}

export function bitsPerWeight(tensorBytes: number, model: Dimensions): number {
  return (8 * tensorBytes) / parameterCount(model);
}

/** Returns the bytes that the matrices may take at this many bits per weight. */
export function matrixBudget(model: Dimensions, bits: number): number {
  return Math.floor((bits * parameterCount(model)) / 8) - vectorBytes(model);
}

export function uniformMatrixBytes(model: Dimensions, planes: number): number {
  return sum(matricesOf(model).map(({ rows, cols }) => rows * rowBytes(cols, planes)));
}

/** Returns the bits per weight that give every row this many planes, rounded up to two decimals. */
export function bitsForPlanes(model: Dimensions, planes: number): number {
  return (
    Math.floor(100 * bitsPerWeight(uniformMatrixBytes(model, planes) + vectorBytes(model), model) + 1) / 100
  );
}

/** Returns the largest number of planes in any row, which an artifact's provenance gives as `salt_planes`. */
export function maxPlanes(calibrated: LadderCalibration): number {
  return calibrated.rows_by_planes.findLastIndex((rows) => rows > 0) + 1;
}

/** Returns the first windows that training will use, each once, so calibration adds and repeats no tokens. */
export function calibrationWindows(params: CampaignParams, windows: number): number[] {
  const perStep = windowsPerStep(params);
  const available = windows + (params.generated?.windows ?? 0);
  const count = Math.min(params.quantiser?.calibration_windows ?? 0, available, params.steps * perStep);
  const windowsOf = windowOrder(params, windows);
  const steps = Array.from({ length: Math.ceil(count / perStep) }, (_, index) => windowsOf(index + 1));
  return [...new Set(steps.flat().slice(0, count))];
}
