import type { Draft } from '../../events/vocabulary.js';
import type { RunState } from '../../projections/run/state.js';

/** The intent to stop a run, at the request of a user or of one of its own stages. */
export function haltRequested(run: RunState, outcome: 'paused' | 'cancelled'): Draft {
  const next = outcome === 'paused' ? 'repeat the command to resume it' : 'start again with --fresh';
  const message = `run ${run.id} was ${outcome}; ${next}`;
  return { type: 'attempt.halting', data: { outcome, failure: { kind: 'stopped', message } } };
}
