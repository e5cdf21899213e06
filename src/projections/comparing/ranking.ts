/** Chooses the metric that ranks runs when the user names none. */
import { headlineMetrics, isResult } from '../reported/headline.js';
import { comparableAt, type Order } from './keys.js';
import type { RunRow } from './rows.js';

const LOWER_IS_BETTER = /loss|(^|[^a-z])(perplexity|ppl|wer|r?mse|mae)($|[^a-z])/i;
/** A test set is not among these, since choosing by it would spoil it. */
const VALIDATION = /(^|[^a-z])(eval|evaluation|val|valid|validation|dev)($|[^a-z])/i;
const TEST = /(^|[^a-z])test($|[^a-z])/i;

function byMetric(name: string, isDescending: boolean): Order {
  return { key: { kind: 'metric', name }, isDescending };
}

/**
 * Takes the loss or score that most rows have. Among equals it prefers what their selections chose by, then a
 * validation metric. Returns undefined if no name says which direction is better.
 */
export function defaultOrder(rows: readonly RunRow[]): Order | undefined {
  const names = new Set(rows.flatMap(({ metrics }) => [...metrics.keys()]));
  const results = headlineMetrics(names).filter((name) => isResult(name) && !TEST.test(name));
  const orders = [
    ...rows.flatMap(({ goal }) => (goal ? [byMetric(goal.metric, goal.isHighest)] : [])),
    ...[...results.filter((name) => VALIDATION.test(name)), ...results].map((name) =>
      byMetric(name, !LOWER_IS_BETTER.test(name)),
    ),
  ];
  // A run that failed before its first evaluation must not decide the metric for the others.
  const sound = rows.filter(({ state }) => state === 'completed');
  const voters = sound.length > 1 ? sound : rows;
  const votes = orders.map(({ key }) => voters.filter((row) => comparableAt(row, key) !== undefined).length);
  return orders[votes.indexOf(votes.reduce((most, each) => Math.max(most, each), 0))];
}
