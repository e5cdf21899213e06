/** How close a model's predictions are to its source's: KL divergence, top-1 agreement and perplexity ratio. */
import type { CampaignRecord, ComparedText } from './records.js';
import { sum } from './tensors.js';

type Comparison = CampaignRecord<'comparison'>;
/** One window's sums over its tokens. */
export type WindowSums = Omit<Comparison, 'text' | 'corpus' | 'window_count' | 'index'>;

export interface Closeness {
  readonly token_count: number;
  /** The mean over the tokens, in nats. */
  readonly kl_divergence: number;
  /** The share of tokens at which both models rank the same next token first. */
  readonly top1_agreement: number;
  readonly perplexity: number;
  readonly source_perplexity: number;
  readonly perplexity_over_source: number;
}

export function closenessOf(windows: readonly WindowSums[]): Closeness {
  const total = (key: keyof WindowSums) => sum(windows.map((window) => window[key]));
  const mean = (key: keyof WindowSums) => total(key) / total('token_count');
  const perplexity = Math.exp(mean('negative_log_likelihood'));
  const source = Math.exp(mean('source_negative_log_likelihood'));
  return {
    token_count: total('token_count'),
    kl_divergence: mean('kl_divergence'),
    top1_agreement: mean('top1_agreements'),
    perplexity,
    source_perplexity: source,
    perplexity_over_source: perplexity / source,
  };
}

/** Returns the figures of a text, once all its windows are among the records. */
export function closenessOn(text: ComparedText, records: readonly Comparison[]): Closeness | undefined {
  const windows = records.filter((record) => record.text === text);
  return windows.length === windows[0]?.window_count ? closenessOf(windows) : undefined;
}

/** The figures as people read them: KL divergence, top-1 agreement and perplexity ratio. */
export function closenessCells(figures: Closeness): [string, string, string] {
  const { kl_divergence: divergence, top1_agreement: agreement, perplexity_over_source: ratio } = figures;
  return [divergence.toFixed(4), `${(100 * agreement).toFixed(1)}%`, `${ratio.toFixed(3)}×`];
}
