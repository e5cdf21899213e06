import { TritiumError } from '../../errors.js';
import { shellPath } from '../../formats/shell.js';
import { findRun } from '../../ledger/lookup.js';
import type { LedgerState, RunState } from '../../projections/run/state.js';

/** Finds the run of a command that takes `RUN PATH`, and notices if the two were typed the other way round. */
export function findRunBefore(state: LedgerState, reference: string, path: string): RunState {
  try {
    return findRun(state, reference);
  } catch (error) {
    if (state.runs.find(['id', path], ['name', path]).length === 0) throw error;
    throw new TritiumError(
      'input',
      `the run comes before the path; write ${shellPath(path)} ${shellPath(reference)}`,
    );
  }
}
