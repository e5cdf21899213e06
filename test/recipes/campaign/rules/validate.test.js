import test from 'ava';
import { campaignRules } from '../../../../dist/recipes/campaign/rules/index.js';
import { crashedAndResumed, digest, historyOf } from './history.js';
import { LADDER_PARAMS, ladderHistory } from './ladder-history.js';

const validate = (events) => campaignRules.validate(historyOf(events));

const isRecord =
  (kind, stage) =>
  ({ data }) =>
    data.kind === kind && (stage === undefined || data.stage === stage);
const isStep =
  (step) =>
  ({ type, data }) =>
    type === 'stage.metric' && data.step === step;
const isCheckpoint =
  (step) =>
  ({ type, data }) =>
    type === 'checkpoint.saved' && data.step === step;

/** Each of these changes the last event that matches. */
const edit = (matches, change) => (events) => {
  const { data } = events.findLast(matches);
  change(data.data ?? data.values ?? data);
};
const remove = (matches) => (events) => events.splice(events.findLastIndex(matches), 1);
const repeat = (matches) => (events) =>
  events.splice(events.findLastIndex(matches), 0, events.findLast(matches));
const set = (matches, values) => edit(matches, (data) => Object.assign(data, values));
const editPrepared = (change) => edit(isRecord('prepared'), change);
const setProvenance = (values) =>
  edit(isRecord('artifact'), ({ provenance }) => Object.assign(provenance, values));

test('an honest history is valid wherever it ends', (t) => {
  const events = crashedAndResumed();
  for (let length = 0; length <= events.length; length++) t.deepEqual(validate(events.slice(0, length)), []);
});

for (const [what, damage, problem] of [
  ['no preparation', remove(isRecord('prepared')), /train has results, but the campaign was never prepared/],
  [
    'other memory figures',
    editPrepared(({ memory }) => (memory.packed_code_bytes += 64)),
    /memory\.packed_code_bytes is/,
  ],
  [
    'another corpus',
    editPrepared(({ digests }) => (digests.corpus_file = digest(0))),
    /input_hashes\.corpus_file is/,
  ],
  ['another width', set(isRecord('prepared'), { student_intermediate: 6 }), /growth\.intermediate_size is 6/],
  ['a missing step', remove(isStep(4)), /step_timings\[3\] is of step 5, not 4/],
  ['a missing last step', remove(isStep(5)), /step_timings cover 4 steps, but completed_step is 5/],
  ['a repeated step', repeat(isStep(4)), /step_timings\[4\] is of step 4, not 5/],
  ['a step on the wrong window', set(isStep(4), { window: 1 }), /window_index 1, not 0/],
  ['a negative time', set(isStep(2), { elapsed_us: -1 }), /no valid elapsed time/],
  ['a time that is not a number', set(isStep(2), { elapsed_us: 'NaN' }), /no valid elapsed time/],
  ['a diverged loss', set(isStep(2), { loss: 'Infinity' }), /no finite loss/],
  [
    'a resume from an unsaved step',
    set(isRecord('segment'), { resumed_from_step: 3 }),
    /segments\[1\] resumes from step 3/,
  ],
  ['a checkpoint outside any segment', remove(isRecord('segment')), /segments end at step 2/],
  ['an early artifact', remove(isCheckpoint(5)), /artifact is recorded at step 4/],
  ['too many steps', set(isCheckpoint(5), { step: 6 }), /completed_step 6, but configured_steps is 5/],
  [
    "another plan's artifact",
    setProvenance({ fingerprint: digest(0) }),
    /artifact\.provenance\.fingerprint is/,
  ],
  ['another growth receipt', setProvenance({ growth_receipt: digest(0) }), /provenance\.growth_receipt is/],
  [
    'another size of artifact',
    set(isRecord('artifact'), { physical_bytes: 1 }),
    /physical_bytes is 1, but should be 8016/,
  ],
  ['an unrecorded artifact', remove(isRecord('artifact')), /export is sealed, but recorded no artifact/],
  [
    'a score of another artifact',
    set(isRecord('score'), { model: 'trp1_other' }),
    /artifact\]\.model is trp1_other/,
  ],
  [
    'another naive model',
    set(isRecord('score', 'score-naive'), { model: digest(3) }),
    /naive-salt-ptq\]\.model is/,
  ],
  [
    'a perplexity one bit off',
    edit(isRecord('score'), (score) => (score.perplexity += 2 ** -51)),
    /\.perplexity is/,
  ],
  ['another token count', set(isRecord('score'), { token_count: 3 }), /token_count is 3, but should be 4/],
  ['a window scored twice', repeat(isRecord('window')), /scored window 1 when window 2 was next/],
  ['an unscored window', remove(isRecord('window')), /covers 1 windows, but the held-out corpus has 2/],
  [
    'no grown score',
    remove(isRecord('score', 'score-grown')),
    /score-grown is sealed, but recorded no score/,
  ],
]) {
  test(`a history with ${what} is not`, (t) => {
    const events = crashedAndResumed();
    damage(events);
    t.regex(validate(events).join('\n'), problem);
  });
}

const validateLadder = (events) => campaignRules.validate(historyOf(events, LADDER_PARAMS));
const isValidation = (step) => (event) => isStep(step)(event) && 'validation_perplexity' in event.data.values;

test("an honest ladder's history is valid wherever it ends", (t) => {
  const events = ladderHistory();
  for (let length = 0; length <= events.length; length++)
    t.deepEqual(validateLadder(events.slice(0, length)), []);
});

for (const [what, damage, problem] of [
  [
    'a rate off the schedule',
    set(isStep(3), { lr: 0.9 }),
    /step_timings\[2\] has the learning rate 0.9, not 1/,
  ],
  ['no gradient norm', set(isStep(3), { gradient_norm: undefined }), /no valid gradient norm/],
  ['a step on the wrong windows', set(isStep(3), { window: 2 }), /window_index 2, not 1/],
  ['no validation before training', remove(isValidation(0)), /validation has step 2 where step 0 was next/],
  ['no last validation', remove(isValidation(5)), /validation lacks step 5/],
  ['a validation too many', repeat(isValidation(5)), /validation has step 5 where it should end/],
  [
    'a flattering validation',
    set(isValidation(4), { validation_perplexity: 2 }),
    /validation\[step 4\]\.perplexity is 2/,
  ],
  [
    'another validation corpus',
    editPrepared(({ digests }) => (digests.validation_corpus_file = digest(0))),
    /validation_corpus_file is/,
  ],
  [
    'a tokenizer that was not frozen',
    set(isRecord('prepared'), { tokenizer_files: { 'tokenizer.json': digest(0) } }),
    /tokenizer_files\.tokenizer\.json is .* should be absent/,
  ],
  [
    'understated memory',
    editPrepared(({ memory }) => (memory.training_state_bytes = 2112)),
    /memory\.training_state_bytes is 2112, but should be 2736/,
  ],
  ['no calibration', remove(isRecord('calibrated')), /never calibrated/],
  ['another start', set(isRecord('calibrated'), { digest: digest(0) }), /calibration\.digest is/],
  ['more calibration windows', set(isRecord('calibrated'), { windows: 3 }), /windows is 3, but should be 2/],
  [
    'a lost row',
    set(isRecord('calibrated'), { rows_by_planes: [35, 4, 0, 0] }),
    /rows is 39, but should be 40/,
  ],
  ['too many bits', set(isRecord('calibrated'), { matrix_bytes: 188 }), /188 bytes, but 10 bits allow 187/],
  [
    'understated tensor bytes',
    set(isRecord('artifact'), { tensor_bytes: 219 }),
    /tensor_bytes is 219, but should be 220/,
  ],
  ['other planes', setProvenance({ salt_planes: 3 }), /salt_planes is 3, but should be 2/],
  [
    'a score of another start',
    set(isRecord('score', 'score-calibrated'), { model: digest(0) }),
    /calibrated\]\.model is/,
  ],
]) {
  test(`a ladder's history with ${what} is not`, (t) => {
    const events = ladderHistory();
    damage(events);
    t.regex(validateLadder(events).join('\n'), problem);
  });
}
