/** The report's section on the size and quality of a calibrated student. A part is null until its stage has finished. */
import { bareHex } from '../../../../proofs/chain.js';
import { widthsOf } from '../blocks/padding.js';
import { defaultBlockBits, typeTotals } from '../blocks/sizes.js';
import { studentShape } from '../derived.js';
import { stageFacts, tallyOf, type PreparedCampaign } from '../facts.js';
import { bitsPerWeight } from '../ladder.js';
import type { BlockSettings, LadderSettings } from '../params.js';
import type { CampaignRecord, Dimensions } from '../records.js';
import { parameterCount } from '../tensors.js';
import { float } from './json-text.js';

function settingsMembers(quantiser: LadderSettings | BlockSettings, student: Dimensions): object {
  if (quantiser.kind === 'ladder') return { configured_bits: float(quantiser.bits) };
  const { size, bits = defaultBlockBits(student) } = quantiser;
  return {
    configured_bits: size === undefined ? float(bits) : null,
    configured_size: size ?? null,
    train_codes: quantiser.train_codes,
  };
}

function allocationMembers(calibrated: CampaignRecord<'calibrated'>, student: Dimensions): object {
  if (!('types' in calibrated))
    return { rows_by_planes: calibrated.rows_by_planes, weights_by_planes: calibrated.weights_by_planes };
  const { hidden, intermediate } = calibrated.widths;
  const isPadded = hidden > student.hidden || intermediate > student.intermediate;
  return {
    padded_widths: isPadded ? widthsOf(calibrated.widths) : null,
    types: typeTotals(student, calibrated),
    matrix_types: calibrated.types,
  };
}

export function quantisationSection(campaign: PreparedCampaign): object | undefined {
  const { params, facts, prepared } = campaign;
  const { quantiser } = params;
  if (!quantiser) return undefined;
  const student = studentShape(prepared);
  const { calibrated } = stageFacts(facts, 'calibrate');
  const tensorBytes = stageFacts(facts, 'export').artifact?.tensor_bytes;
  const [source, start, end] = (['source-fp', 'calibrated', 'training-salt-artifact'] as const).map(
    (evaluation) => tallyOf(campaign, evaluation)?.score,
  );
  const ratioOf = (score: typeof source) =>
    source && score ? float(score.perplexity / source.perplexity) : null;
  return {
    kind: quantiser.kind,
    ...settingsMembers(quantiser, student),
    gain_rate: float(quantiser.gain_rate),
    parameter_count: parameterCount(student),
    calibration: calibrated
      ? {
          digest: bareHex(calibrated.digest),
          window_count: calibrated.windows,
          ...allocationMembers(calibrated, student),
          negative_log_likelihood: start ? float(start.negative_log_likelihood) : null,
          perplexity: start ? float(start.perplexity) : null,
          perplexity_over_source: ratioOf(start),
        }
      : null,
    tensor_bytes: tensorBytes ?? null,
    bits_per_weight: tensorBytes === undefined ? null : float(bitsPerWeight(tensorBytes, student)),
    perplexity_over_source: ratioOf(end),
  };
}
