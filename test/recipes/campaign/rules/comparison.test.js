import test from 'ava';
import { campaignRules } from '../../../../dist/recipes/campaign/rules/index.js';
import { crashedAndResumed, digest, historyOf, INPUT_SUMMARY, PARAMS, record, sealed } from './history.js';

const SUMS = {
  token_count: 2,
  negative_log_likelihood: 2 * Math.log(3),
  source_negative_log_likelihood: 2 * Math.log(2),
  top1_agreements: 1,
};
const window = (text, corpus, index, kl_divergence) =>
  record('compare', 'comparison', { text, corpus, window_count: 2, index, kl_divergence, ...SUMS });
const compared = () => [
  ...[0, 1].map((index) => window('held-out', INPUT_SUMMARY.digests.evaluation_corpus, index, index)),
  ...[0, 1].map((index) => window('general', digest(13), index, 3)),
  sealed('compare'),
];
const historyWith = (events) => historyOf([...crashedAndResumed(), ...events], PARAMS, [{ name: 'compare' }]);
const sectionOf = (history) => JSON.parse([...campaignRules.report.render(history)].join('')).comparison;

test('the report gives the means of each text once it is complete, and only if the plan compares', (t) => {
  const { held_out: heldOut, general } = sectionOf(historyWith(compared()));

  t.like(heldOut, { window_count: 2, token_count: 4, kl_divergence: 0.25, top1_agreement: 0.5 });
  t.is(heldOut.perplexity_over_source.toFixed(9), '1.500000000');
  t.is(general.kl_divergence, 1.5);
  t.deepEqual(sectionOf(historyWith(compared().slice(0, 3))), { held_out: heldOut, general: null });
  t.is(sectionOf(historyOf(crashedAndResumed())), undefined);
  for (let length = 0; length <= compared().length; length++)
    t.deepEqual(campaignRules.validate(historyWith(compared().slice(0, length))), []);
});

for (const [what, damage, problem] of [
  ['no held-out windows', (events) => events.splice(0, 2), /held-out\] covers 0 windows/],
  ['a dropped window', (events) => events.splice(3, 1), /general\] covers 1 windows/],
  ['a window twice', (events) => (events[1] = events[0]), /index is 0, but should be 1/],
  ['another held-out text', (events) => (events[0].data.data.corpus = digest(0)), /corpus is/],
  ['impossible agreement', (events) => (events[2].data.data.top1_agreements = 3), /more tokens than/],
]) {
  test(`a comparison with ${what} is invalid`, (t) => {
    const events = compared();
    damage(events);
    t.regex(campaignRules.validate(historyWith(events)).join('\n'), problem);
  });
}
