/** Folds a bundle's events under the same rules as a ledger's. */
import { upcast } from '../../events/upcast.js';
import type { LedgerEvent } from '../../events/vocabulary.js';
import type { WithheldFile } from '../../events/withheld.js';
import type { BlobSource } from '../../ledger/blobs.js';
import { foldAlone, foldStored } from '../../ledger/replay.js';
import { planOf } from '../../projections/run/rules.js';
import { emptyState, type LedgerState, type RunState } from '../../projections/run/state.js';
import type { RulesByRecipe, RunHistory } from '../../recipes/recipe.js';
import { meaningChecker } from '../meaning.js';
import { blobsNamedBy } from '../named-blobs.js';
import type { BundleFile } from './file.js';

function* storedEvents(file: BundleFile): Generator<{ event: LedgerEvent; body: Buffer }> {
  for (const leaves of file.leaves()) {
    if ('body' in leaves)
      yield { event: JSON.parse(leaves.body.toString()) as LedgerEvent, body: leaves.body };
  }
}

/** Call only once the bundle's integrity is shown. */
export function foldBundle(file: BundleFile, recipes: RulesByRecipe): LedgerState {
  const state = emptyState();
  const checkMeaning = meaningChecker(file, recipes);
  const fold = file.header.run === null ? foldStored : foldAlone;
  const unnamed = new Set(file.blobs.keys());
  for (const stored of storedEvents(file)) {
    fold(state, stored, file.json, (event, before, body) => {
      checkMeaning(event, before, body);
      for (const { digest } of blobsNamedBy(event)) unnamed.delete(digest);
    });
  }
  const [stray] = unnamed;
  if (stray !== undefined) throw file.altered(`it holds the blob ${stray}, which no event names`);
  return state;
}

/** What a bundle leaves out, given the event just before its `run.exported`. */
export function withheldBy(event: LedgerEvent | undefined, blobs: BlobSource): WithheldFile[] {
  return event?.type === 'evidence.withheld' ? (blobs.json(event.data.files) as WithheldFile[]) : [];
}

export function* eventsIn(file: BundleFile): Generator<LedgerEvent> {
  for (const { event } of storedEvents(file)) yield upcast(event);
}

export function historyIn(file: BundleFile, run: RunState, through = Infinity): RunHistory {
  function* events(): Generator<LedgerEvent> {
    for (const event of eventsIn(file)) {
      if (event.seq > through) return;
      if (event.run === run.id) yield event;
    }
  }
  let { plan, folder } = run;
  for (const event of through === Infinity ? [] : events()) {
    if (event.type === 'run.created' || event.type === 'run.amended') plan = event.data.plan;
    if (event.type === 'run.created' || event.type === 'run.moved') folder = event.data.folder;
  }
  return { plan: planOf({ plan }, file.json), folder, events, blob: file.json };
}
