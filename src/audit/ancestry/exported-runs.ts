/** Chooses the runs that travel in a bundle with the one that is exported. */
import { findTokens } from '../../formats/credentials.js';
import type { EventStore } from '../../ledger/store.js';
import { launchText } from '../../plan/credentials.js';
import { planOf } from '../../projections/run/rules.js';
import type { LedgerState, RunState } from '../../projections/run/state.js';
import { Ancestry } from './ancestry.js';

export interface Ancestor {
  readonly run: string;
  readonly name: string;
  /** Its stages whose files may travel: those whose present seals led to the exported run. */
  readonly stages: string[];
}

/** Such a plan is refused now, but a ledger may hold one from before that. */
function hasTokenInPlan(store: EventStore, run: string): boolean {
  return [...store.ofTypes(run, ['run.created', 'run.amended'])].some(({ type, data }) => {
    if (type !== 'run.created' && type !== 'run.amended') return false;
    const text = `${store.blobs.text(data.source_digest)}\n${launchText(planOf(data, store.blobs.json))}`;
    return findTokens(text).length > 0;
  });
}

/** Returns the ancestors that travel, newest first, the ids of the others, and a notice for each that has to stay out. */
export function ancestorsToExport(
  store: EventStore,
  { runs }: LedgerState,
  { id, inputs, stages }: RunState,
  areWanted: boolean,
): { ancestors: Ancestor[]; left_out: string[]; notices: string[] } {
  // Tracing replays the whole ledger. It is done here, in the command's process, so the daemon never waits for it.
  const tookAnything =
    inputs.size > 0 || [...stages.values()].some(({ reused, parts }) => reused ?? parts.length > 0);
  if (runs.size === 1 || !tookAnything) return { ancestors: [], left_out: [], notices: [] };
  const ancestry = Ancestry.ofLedger(store);
  const exported = ancestry.state.runs.get(id);
  const all = new Map<string, Ancestor>();
  for (const { run, run_name: name, stage, seq } of exported ? ancestry.stepsBehindRun(exported) : []) {
    const ancestor = all.get(run) ?? { run, name, stages: [] };
    if (ancestry.isStanding(seq)) ancestor.stages.unshift(stage);
    all.set(run, ancestor);
  }
  const withTokens = areWanted ? [...all.values()].filter(({ run }) => hasTokenInPlan(store, run)) : [];
  const leftOut = areWanted ? withTokens : [...all.values()];
  return {
    ancestors: [...all.values()].filter((each) => !leftOut.includes(each)),
    left_out: leftOut.map(({ run }) => run),
    notices: withTokens.map(
      ({ run, name }) =>
        `the ancestor ${name} (${run}) is left out, since its plan holds a token or password; revoke that, and export that run by itself`,
    ),
  };
}
