import { execFileSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';

export const GEOMETRY = {
  layers: 16,
  hidden: 128,
  intermediate: 1024,
  vocab: 4096,
  heads: 4,
  kvHeads: 2,
  headDim: 32,
};

/** Runs the job in a fresh process, checks its peak memory against the prediction, and returns the peak. */
export function assertBounded(t, job) {
  const program = fileURLToPath(new URL('measure-peak.js', import.meta.url));
  const { predicted, peak, left } = JSON.parse(
    execFileSync(process.execPath, [program], { input: JSON.stringify(job) }),
  );
  t.true(peak <= predicted && peak >= 0.8 * predicted, `peak ${peak}, predicted ${predicted}`);
  t.true(left < 0.1 * peak, `${left} bytes of ${peak} are left`);
  return peak;
}
