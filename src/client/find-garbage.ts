import { KEPT_CHECKPOINTS, type Garbage, type RunGarbage } from '../evidence/gc/garbage.js';
import { Names } from '../evidence/gc/names.js';
import { Recovery } from '../evidence/gc/recovery.js';
import { surveyRun } from '../evidence/gc/survey.js';
import { findRun } from '../ledger/lookup.js';
import { withStore } from '../ledger/reader.js';
import { replay } from '../ledger/replay.js';
import { Home } from '../platform/home.js';
import { ownsItsFiles } from '../projections/run/state.js';
import { loadRules } from '../recipes/index.js';

export interface GarbageQuery {
  readonly home?: string;
  /** An id, a folder or a name. Without it, every run that has files. */
  readonly run?: string;
  /** How many of each stage's newest checkpoints to keep. */
  readonly keepCheckpoints?: number;
}

/** Lists what `Client.collectGarbage` would delete. It needs no daemon and changes nothing. */
export function findGarbage({ home, run, keepCheckpoints = KEPT_CHECKPOINTS }: GarbageQuery = {}): Promise<
  RunGarbage[]
> {
  return withStore(new Home(home), async (store) => {
    const recipes = await loadRules();
    const { state } = replay(store);
    const runs = run === undefined ? [...state.runs.values()].filter(ownsItsFiles) : [findRun(state, run)];
    const survey = {
      state,
      recipes,
      blobs: store.blobs,
      names: new Names(state, store.blobs),
      keepCheckpoints,
    };
    const found: RunGarbage[] = [];
    // A path that several runs of one folder could delete is listed under the first of them.
    const taken = new Set<string>();
    for (const each of runs) {
      const isNew = (item: Garbage): boolean =>
        item.kind === 'checkpoint' || taken.size < taken.add(`${each.folder}/${item.path}`).size;
      const surveyed = await surveyRun(
        { ...survey, recovery: new Recovery(state, store, each, recipes) },
        each,
      );
      found.push({ ...surveyed, garbage: surveyed.garbage.filter(isNew) });
    }
    return found;
  });
}
