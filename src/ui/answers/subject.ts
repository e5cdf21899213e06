/** The run that a request is about, now or as it stood earlier, and what all of its views show. */
import { runFacts } from '../../client/run-facts.js';
import type { RunFacts } from '../../projections/comparing/rows.js';
import type { RunState } from '../../projections/run/state.js';
import { assumedLiveness, statusOf } from '../../projections/status.js';
import { runNotes } from '../../views/status.js';
import type { PastQuery, RunHead } from '../api.js';
import type { Context } from '../context.js';
import type { HistorySoFar } from '../reading/histories.js';
import { adviceFor, movedOnPaths } from './advice.js';
import { requestedRun } from './shared.js';

export interface Subject extends HistorySoFar {
  readonly facts: RunFacts;
  /** The run as it is now, which says where its folder is. */
  readonly current: RunState;
  readonly head: RunHead;
}

/** An `at` outside the run's events gives its first state, or its present one. */
export async function subjectOf(context: Context, reference: string, query: PastQuery): Promise<Subject> {
  const { ledger, histories, verifications, outputs } = context;
  const movedOn = await movedOnPaths(context, requestedRun(context, reference));
  const [current, { store, home, problem }] = [requestedRun(context, reference), ledger];
  const { first, last } = store.extent(current.id, ledger.head());
  const now = histories.of(current);
  const always = {
    first,
    last,
    milestones: [...now.history.milestones],
    verifying: verifications.of(current),
  };
  const alerts = problem === null ? [] : [{ text: problem, tone: 'bad' as const }];
  if (query.at === undefined || query.at > last) {
    const facts = runFacts(home, store, current);
    const changed = outputs.of(current, now.history.sealedAt);
    const { notes, ...advice } = adviceFor(context, current, facts.status, movedOn, changed);
    const head = {
      ...always,
      ...advice,
      changed,
      notes: [...alerts, ...notes],
      status: facts.status,
      at: null,
    };
    return { ...now, facts, current, head };
  }
  const seq = store.extent(current.id, Math.max(first, query.at)).last;
  const then = histories.of(current, { at: seq });
  const [event] = store.events({ after: seq - 1, through: seq });
  const { run } = then.history;
  if (!run || !event) throw new Error(`run ${current.id} has no state at event ${seq}`);
  const status = statusOf(run, assumedLiveness(run));
  const at = { seq, at: event.at, type: event.type };
  const notes = [...alerts, ...runNotes(status)];
  const head = { ...always, status, at, forecast: null, notes, steps: [], changed: [] };
  return { ...then, facts: { ...runFacts(home, store, run), status }, current, head };
}
