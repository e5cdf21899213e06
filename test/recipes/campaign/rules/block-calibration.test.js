import test from 'ava';
import { campaignFacts } from '../../../../dist/recipes/campaign/rules/facts.js';
import { checkCalibration } from '../../../../dist/recipes/campaign/rules/validate/calibration.js';
import { digest, PARAMS, record } from './history.js';

// Eight matrices of 32 by 32, which take 576 bytes each in Q4_0, and three norms of 128 bytes.
const WIDTHS = { hidden: 32, intermediate: 32, heads: 1 };
const SOURCE = { ...WIDTHS, layers: 1, vocab: 32, kv_heads: 1, head_dim: 32, tied_head: true };
const TYPES = new Array(8).fill('Q4_0');

function problems({ quantiser, calibrated, artifact }) {
  const start = { digest: digest(1), windows: 2, matrix_bytes: 4608, types: TYPES, widths: WIDTHS };
  const events = [
    record('calibrate', 'calibrated', { ...start, ...calibrated }),
    record('export', 'artifact', { tensor_bytes: 4992, physical_bytes: 6000, ...artifact }),
  ];
  const campaign = {
    params: { ...PARAMS, quantiser: { kind: 'blocks', bits: 4.82, calibration_windows: 2, ...quantiser } },
    facts: campaignFacts(events.map((event, seq) => ({ ...event, seq }))),
    prepared: { source: SOURCE, student_intermediate: 32, windows: 3 },
  };
  return [...checkCalibration(campaign)].join('\n');
}

test("a block campaign's records must fit its model, its settings and its limit", (t) => {
  t.is(problems({}), '');
  t.is(problems({ quantiser: { bits: undefined, size: 6000 } }), '');
  for (const [changes, problem] of [
    [{ quantiser: { bits: 4.81 } }, /tensors take 4992 bytes, but the quantiser allows 4983/],
    [
      { quantiser: { bits: undefined, size: 5999 } },
      /artifact takes 6000 bytes, but the quantiser allows 5999/,
    ],
    [{ quantiser: { types: ['Q8_0'] } }, /embed_tokens.weight the type Q4_0, which it cannot have/],
    [{ quantiser: { kind: 'ladder' } }, /is of another quantiser than ladder/],
    [{ calibrated: { types: TYPES.with(1, 'Q4_K') } }, /q_proj.weight the type Q4_K, which it cannot have/],
    [{ calibrated: { types: TYPES.with(1, 'Q8_0') } }, /matrix_bytes is 4608, but should be 5120/],
    [{ calibrated: { types: TYPES.slice(1) } }, /types is 7, but should be 8/],
    [
      { quantiser: { padding: 'never' }, calibrated: { widths: { ...WIDTHS, hidden: 256 } } },
      /hidden is 256, but should be 32/,
    ],
    [{ artifact: { tensor_bytes: 4991 } }, /tensor_bytes is 4991, but the matrices and norms take 4992/],
  ])
    t.regex(problems(changes), problem);
});
