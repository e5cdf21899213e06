/** Teacher-forced perplexity, one window at a time, so that scoring can be resumed. */
import { TritiumError } from '../../../errors.js';
import type { Windows } from '../data/windows.js';
import type { ModelPair, Scorer } from '../engine/engine.js';
import type { WindowSums } from '../rules/comparison.js';
import { computeScore, type Score } from '../rules/derived.js';
import { sum } from '../rules/tensors.js';

interface Scoring {
  readonly windows: Windows;
  /** The losses of the leading windows that an earlier launch scored. */
  readonly known?: readonly number[];
  /** Not called when every window is known. */
  load(): Promise<Scorer>;
  onWindow(index: number, loss: number): void;
}

export function checkedLoss(loss: number, window: number): number {
  if (Number.isFinite(loss) && loss >= 0) return loss;
  throw new TritiumError('stage', `window ${window} has an impossible loss of ${loss}; check the weights`);
}

export function checkedScore(losses: readonly number[], windows: Windows): Score {
  const score = computeScore(sum(losses), windows.count, windows.seqLen);
  if (Number.isFinite(score.perplexity)) return score;
  throw new TritiumError('stage', 'the perplexity is too large to represent; the weights have diverged');
}

export async function scoreWindows(scoring: Scoring): Promise<Score> {
  const { windows } = scoring;
  const losses = [...(scoring.known ?? [])];
  if (losses.length < windows.count) {
    const scorer = await scoring.load();
    try {
      for (let index = losses.length; index < windows.count; index++) {
        const loss = checkedLoss(await scorer.scoreWindow(windows.at(index)), index);
        losses.push(loss);
        scoring.onWindow(index, loss);
      }
    } finally {
      await scorer.close();
    }
  }
  return checkedScore(losses, windows);
}

export async function compareWindow(pair: ModelPair, windows: Windows, index: number): Promise<WindowSums> {
  const { loss, referenceLoss, divergence, agreements } = await pair.compareWindow(windows.at(index));
  return {
    token_count: windows.seqLen - 1,
    negative_log_likelihood: checkedLoss(loss, index),
    source_negative_log_likelihood: checkedLoss(referenceLoss, index),
    kl_divergence: checkedLoss(divergence, index),
    top1_agreements: agreements,
  };
}
