/** Progress of the work that these verbs do in their own process. */
import { ProgressView } from '../../../views/progress.js';
import type { OnProgress } from '../cache-writer.js';
import type { OnDownload } from '../model/hub.js';

const view = new ProgressView(process.stderr);

/** Clears the bar however the work ends, so that an error gets a line of its own. */
export function withProgress<Result>(work: Promise<Result>): Promise<Result> {
  return work.finally(() => view.finish());
}

function advance(stage: string, done: number, total: number, unit: string): void {
  view.advance({ stage, done, total, unit }, Date.now());
  if (done === total) view.finish();
}

export function windowProgress(task: string): OnProgress {
  return (done, total) => advance(task, done, total, 'window');
}

export const downloadProgress: OnDownload = (file, bytes, total) => {
  const [done, all] = [bytes, total].map((count) => Math.ceil(count / 1e6)) as [number, number];
  if (done < all || bytes === total) advance(`fetch ${file}`, done, all, 'MB');
};
