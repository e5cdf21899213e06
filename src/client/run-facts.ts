/** Gathers from the ledger what a run's rows are made from. */
import { liveStatus } from '../ledger/lookup.js';
import type { EventStore } from '../ledger/store.js';
import type { Home } from '../platform/home.js';
import type { RunFacts } from '../projections/comparing/rows.js';
import { planOf } from '../projections/run/rules.js';
import type { RunState } from '../projections/run/state.js';
import { findRecipe } from '../recipes/index.js';

function resultsOf(store: EventStore, run: RunState): RunFacts['results'] {
  const recipe = findRecipe(run.recipe);
  if (!recipe?.resultMetrics) return new Map();
  const lastSaved = [...run.stages.values()]
    .filter(({ state, lastSaved }) => state === 'sealed' && lastSaved > 0)
    .flatMap(({ lastSaved: seq }) => [...store.events({ after: seq - 1, through: seq })]);
  return new Map(
    lastSaved.flatMap(({ type, data }) => (type === 'stage.record' && recipe.resultMetrics?.(data)) || []),
  );
}

export function runFacts(home: Home, store: EventStore, run: RunState): RunFacts {
  return {
    run,
    plan: planOf(run, store.blobs.json),
    status: liveStatus(home, run),
    results: resultsOf(store, run),
  };
}
