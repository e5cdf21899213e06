/** Checks the metrics that each `select` stage recorded against the sealed files. The fold checks only the choice. */
import { readFileSync, statSync } from 'node:fs';
import { TritiumError } from '../../errors.js';
import type { FrozenSelect, MetricSource } from '../../events/selection.js';
import type { FileDigest } from '../../events/values.js';
import type { Recorded } from '../../evidence/comparison.js';
import { MAX_METRIC_FILE_BYTES, parseMetric } from '../../evidence/selection-metrics.js';
import { entryExists } from '../../platform/files/paths.js';
import { filesOf } from '../../projections/run/listings.js';
import { planOf } from '../../projections/run/rules.js';
import type { CandidateMetrics } from '../../projections/run/selection.js';
import { digestOf } from '../../proofs/chain.js';
import { reportInconsistency, type Verification } from '../findings.js';

/** Returns undefined for a file that is unavailable, or too large to be a metrics file. */
type MetricFileReader = (file: FileDigest) => Buffer | undefined;

export function readMetricFile(path: string): Buffer | undefined {
  const stats = entryExists(path) ? statSync(path, { throwIfNoEntry: false }) : undefined;
  return stats?.isFile() && stats.size <= MAX_METRIC_FILE_BYTES ? readFileSync(path) : undefined;
}

/** Pairs each metric that a selection names with the value that was recorded for it. */
function claimedMetrics(
  { candidates, provided }: FrozenSelect,
  values: CandidateMetrics,
  without: readonly string[],
) {
  // A candidate that was passed over has no figures, even where another stage's file holds some.
  const present = [...candidates.entries()].filter(
    ([, { name, score }]) => !without.includes(name) && !without.includes(score.stage),
  );
  return [
    ...present.map(([index, { score }]) => [score, values.scores[index]] as const),
    ...present.map(([index, { second }]) => [second, values.seconds?.[index]] as const),
    [provided?.baseline, values.baseline] as const,
  ].flatMap(([metric, claimed]) => (metric ? [{ metric, claimed }] : []));
}

function metricOrNothing(bytes: Buffer, metric: MetricSource): number | null | 'nothing' {
  try {
    return parseMetric(bytes, metric);
  } catch (error) {
    if (error instanceof TritiumError) return 'nothing';
    throw error;
  }
}

/** Skips files that are missing or altered, which the check of the run's files reports. */
export function checkSelections(found: Verification, { run, blobs }: Recorded, read: MetricFileReader): void {
  for (const { name, select } of planOf(run, blobs.json).stages) {
    const { selection: values, without = [] } = run.stages.get(name) ?? {};
    for (const { metric, claimed } of select && values ? claimedMetrics(select, values, without) : []) {
      const sealed = run.stages.get(metric.stage)?.outputs.flatMap((output) => filesOf(output, blobs.json));
      const file = sealed?.find(({ path }) => path === metric.path);
      const bytes = file && read(file);
      if (!bytes || digestOf(bytes) !== file.digest) continue;
      const actual = metricOrNothing(bytes, metric);
      if (actual === claimed) continue;
      const message = `stage ${name} chose by ${String(claimed)} for ${metric.keys.join('.')} in ${metric.path}, but that file has ${String(actual)}`;
      reportInconsistency(found, run, { subject: 'selection', path: metric.path, message });
    }
  }
}
