import test from 'ava';
import { campaignProjection } from '../../dist/projections/campaign/projection.js';
import { crashedAndResumed, digest, historyOf } from './history.js';

const validate = (events) => campaignProjection.validate(historyOf(events));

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
