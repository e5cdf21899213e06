import { findStoreGarbage } from '../evidence/gc/copies.js';
import { findRunGarbage } from '../evidence/gc/find.js';
import {
  KEPT_CHECKPOINTS,
  type CopiesChoice,
  type Garbage,
  type RunGarbage,
  type StoreGarbage,
} from '../evidence/gc/garbage.js';
import { RecoveryClassifier } from '../evidence/gc/recovery.js';
import { References } from '../evidence/gc/references.js';
import { findRun } from '../ledger/lookup.js';
import { replay } from '../ledger/replay.js';
import { withStore } from '../ledger/store.js';
import { Home } from '../platform/home.js';
import { ownsItsFiles } from '../projections/run/state.js';
import { loadRules } from '../recipes/index.js';
import { ContentStore } from '../store/content-store.js';

export interface GarbageQuery {
  readonly home?: string;
  /** An id, a folder or a name. Without it, every run that has files. */
  readonly run?: string;
  /** How many of each stage's newest checkpoints to keep. */
  readonly keepCheckpoints?: number;
}

/** Lists what `Client.collectCopies` would delete from the content store. It needs no daemon and changes nothing. */
export function findUnneededCopies(
  query: Pick<GarbageQuery, 'home' | 'run'> & { readonly copies?: CopiesChoice } = {},
): Promise<StoreGarbage> {
  const home = new Home(query.home);
  return withStore(home, (store) => {
    const { state } = replay(store);
    const run = query.run === undefined ? undefined : findRun(state, query.run);
    const source = { state, blob: store.blobs.json, contents: new ContentStore(home.store) };
    return findStoreGarbage(source, { run, copies: query.copies }).found;
  });
}

/** Lists what `Client.collectGarbage` would delete. It needs no daemon and changes nothing. */
export function findGarbage(query: GarbageQuery = {}): Promise<RunGarbage[]> {
  const { home, run, keepCheckpoints = KEPT_CHECKPOINTS } = query;
  return withStore(new Home(home), async (store) => {
    const recipes = await loadRules();
    const { state } = replay(store);
    const runs = run === undefined ? [...state.runs.values()].filter(ownsItsFiles) : [findRun(state, run)];
    const search = { state, store, recipes, references: new References(state, store.blobs), keepCheckpoints };
    const found: RunGarbage[] = [];
    // A path that several runs of one folder could delete is listed under the first of them.
    const taken = new Set<string>();
    for (const each of runs) {
      const isNew = (item: Garbage): boolean =>
        item.kind === 'checkpoint' || taken.size < taken.add(`${each.folder}/${item.path}`).size;
      const recovery = new RecoveryClassifier(search, each);
      const result = await findRunGarbage({ ...search, recovery }, each);
      found.push({ ...result, garbage: result.garbage.filter(isNew) });
    }
    return found;
  });
}
