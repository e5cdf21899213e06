/** What each quantiser trains, as the parts of a checkpoint's state arrays. */
import { gainLengths } from './blocks/sizes.js';
import type { CampaignParams } from './params.js';
import { blockAllocation, type CampaignRecord, type Dimensions } from './records.js';
import { matricesOf, matrixLengths, streamNormsOf } from './tensors.js';

type Quantiser = Pick<CampaignParams, 'quantiser'>;

/** No trained type has smaller blocks, so this bounds the gains until calibration has chosen the types. */
const SMALLEST_BLOCK = 32;

/** Returns the lengths of the matrices' masters. A block student with frozen codes has none. */
export function masterLengths(model: Dimensions, { quantiser }: Quantiser): number[] {
  return quantiser?.kind === 'blocks' && !quantiser.train_codes ? [] : matrixLengths(model);
}

/** Returns the masters, then any gains of the matrices' scales, then any gains of the norms. */
export function stateLengths(
  model: Dimensions,
  params: Quantiser,
  calibrated?: CampaignRecord<'calibrated'>,
): number[] {
  const masters = masterLengths(model, params);
  if (!params.quantiser) return masters;
  const types = blockAllocation(calibrated)?.types;
  const gainsInRow = (cols: number) =>
    params.quantiser?.kind === 'ladder' ? 1 : Math.ceil(cols / SMALLEST_BLOCK);
  const gains = types
    ? gainLengths(model, types)
    : matricesOf(model).map(({ rows, cols }) => rows * gainsInRow(cols));
  return [...masters, ...gains, ...streamNormsOf(model).map(({ length }) => length)];
}
