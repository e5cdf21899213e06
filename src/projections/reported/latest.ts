/** The latest metrics and the hyper-parameters that the state holds of a stage, within fixed bounds. */
import type { Measurement, ParamValue } from '../../events/values.js';
import type { StageState } from '../run/state.js';
import { metricRank } from './headline.js';
import { replacedSeries, seriesKey, seriesNames, seriesOf } from './series.js';

/** A stage that invents a name for each value must not grow the state without end. */
const MAX_METRICS = 64;
const MAX_PARAMS = 256;
/** Of a study with many trials, only the latest few are held. */
const MAX_WRITERS_PER_NAME = 8;

interface Report<Value> {
  readonly values: Readonly<Record<string, Value>>;
  readonly writer?: string | undefined;
}

const rankOf = (key: string): number => metricRank(seriesOf(key).name);

/** Returns the least telling key, and of those the one that came last. */
function weakestKey(metrics: ReadonlyMap<string, Measurement>): string {
  return [...metrics.keys()].reduce((weakest, key) => (rankOf(key) >= rankOf(weakest) ? key : weakest));
}

function dropOldestWriter(held: Map<string, unknown>, name: string): void {
  const suffix = seriesKey(name, '/').slice(1);
  const keys = [...held.keys()].filter((key) => key.endsWith(suffix));
  if (keys.length >= MAX_WRITERS_PER_NAME) held.delete(keys[0] ?? '');
}

export function holdMetrics({ metrics }: StageState, { values, writer }: Report<Measurement>): void {
  let weakest: string | undefined;
  for (const [name, value] of Object.entries(values)) {
    const key = seriesKey(name, writer);
    if (!metrics.has(key)) {
      if (metrics.size >= MAX_METRICS && metricRank(name) > rankOf((weakest ??= weakestKey(metrics))))
        continue;
      if (writer !== undefined) dropOldestWriter(metrics, name);
      if (weakest !== undefined && metrics.size >= MAX_METRICS) {
        if (metricRank(name) === rankOf(weakest)) continue;
        metrics.delete(weakest);
      }
      weakest = undefined;
    }
    metrics.set(key, value);
  }
}

export function holdParams({ params }: StageState, { values, writer }: Report<ParamValue>): void {
  for (const [name, value] of Object.entries(values)) {
    const key = seriesKey(name, writer);
    if (writer !== undefined && !params.has(key)) dropOldestWriter(params, name);
    if (params.size < MAX_PARAMS || params.has(key)) params.set(key, value);
  }
}

function byShownName<Value>(held: ReadonlyMap<string, Value>): Record<string, Value> {
  const hasWriters = [...held.keys()].some((key) => seriesOf(key).name !== key);
  const names = hasWriters ? seriesNames(held.keys()) : undefined;
  return Object.fromEntries([...held].map(([key, value]) => [names?.get(key) ?? key, value]));
}

/** Returns the latest value of the stage's most telling metrics, by the names that users see. */
export function lastMetrics({ metrics }: Pick<StageState, 'metrics'>): Record<string, Measurement> {
  const replaced = replacedSeries([...metrics.keys()]);
  return byShownName(
    replaced.size > 0 ? new Map([...metrics].filter(([key]) => !replaced.has(key))) : metrics,
  );
}

/** Returns the hyper-parameters that the stage reported. One on which all of its writers agree is given once. */
export function reportedParams({ params }: Pick<StageState, 'params'>): Record<string, ParamValue> {
  const first = new Map<string, ParamValue>();
  const disputed = new Set<string>();
  for (const [key, value] of params) {
    const { name } = seriesOf(key);
    if (!first.has(name)) first.set(name, value);
    else if (first.get(name) !== value) disputed.add(name);
  }
  const merged = [...params].map(([key, value]) => {
    const { name } = seriesOf(key);
    return [disputed.has(name) ? key : seriesKey(name), value] as const;
  });
  return byShownName(new Map(merged));
}
