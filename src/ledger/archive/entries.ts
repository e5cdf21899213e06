/** What the archive holds of a run. The daemon writes these entries, and `verify` derives them again. */
import { storedRow } from '../../projections/comparing/stored-rows.js';
import { planOf, type BlobLookup } from '../../projections/run/rules.js';
import type { RunState } from '../../projections/run/state.js';
import { indexKeys, partKey } from '../../projections/table/keys.js';
import type { Entry } from '../../projections/table/run-table.js';
import { encodeState } from '../snapshots.js';

export function entriesOf(run: RunState, blob: BlobLookup): Entry[] {
  const { row, params } = storedRow(run, planOf(run, blob));
  return [
    [partKey('state', run.createdSeq), encodeState(run)],
    [partKey('row', run.createdSeq), row],
    [partKey('params', run.createdSeq), params],
    ...indexKeys(run).map((key): Entry => [key, '']),
  ];
}
