import type { Campaign } from './campaign.js';
import { stageFacts, tallyOf } from './facts.js';
import { bareHex, studentOf } from './figures.js';
import { float } from './json-text.js';
import { bitsPerWeight } from './ladder.js';
import { parameterCount } from './tensors.js';

/** What the ladder took and what it kept. A part is null until its stage has finished. */
export function quantisationSection({
  params: { quantiser },
  facts,
  prepared,
}: Campaign): object | undefined {
  if (!quantiser) return undefined;
  const student = studentOf(prepared);
  const { calibrated } = stageFacts(facts, 'calibrate');
  const tensorBytes = stageFacts(facts, 'export').artifact?.tensor_bytes;
  const [source, start, end] = (['source-fp', 'calibrated', 'training-salt-artifact'] as const).map(
    (evaluation) => tallyOf(facts, evaluation)?.score,
  );
  const ratioOf = (score: typeof source) =>
    source && score ? float(score.perplexity / source.perplexity) : null;
  return {
    kind: quantiser.kind,
    configured_bits: float(quantiser.bits),
    gain_rate: float(quantiser.gain_rate),
    parameter_count: parameterCount(student),
    calibration: calibrated
      ? {
          digest: bareHex(calibrated.digest),
          window_count: calibrated.windows,
          rows_by_planes: calibrated.rows_by_planes,
          weights_by_planes: calibrated.weights_by_planes,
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
