/** Checks that the `compare` stage covered each window of its texts once. */
import { stageFacts, type PreparedCampaign } from '../facts.js';
import { COMPARED_TEXTS } from '../records.js';
import { differences, type Problems } from './training.js';

export function* checkComparison({ params, facts, prepared }: PreparedCampaign): Problems {
  const { comparisons, sealed } = stageFacts(facts, 'compare');
  for (const text of COMPARED_TEXTS) {
    const windows = comparisons.filter((record) => record.text === text);
    const [first] = windows;
    const { corpus, window_count, token_count } =
      text === 'held-out' && params.evaluation_corpus !== undefined
        ? {
            corpus: prepared.digests.evaluation_corpus,
            window_count: prepared.evaluation_windows,
            token_count: params.seq_len - 1,
          }
        : (first ?? { window_count: 0 });
    for (const [index, window] of windows.entries()) {
      yield* differences(`comparison[${text}]`, window, { index, corpus, window_count, token_count });
      if (window.top1_agreements > window.token_count)
        yield `comparison[${text}] agrees on more tokens than window ${index} has`;
    }
    if (windows.length > window_count || (sealed && windows.length < window_count))
      yield `comparison[${text}] covers ${windows.length} windows, but that text has ${window_count}`;
  }
}
