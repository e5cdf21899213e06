/** Slurm ending a job uses no retry, so without a budget only this stops a stage that can never finish in one. */
import { TritiumError } from '../../errors.js';
import type { LedgerEvent } from '../../events/vocabulary.js';
import { stageState } from '../../projections/run/rules.js';
import type { RunState } from '../../projections/run/state.js';

const MOST_STALLS = 3;

/**
 * How many of a stage's jobs in a row Slurm ended before they got further than the earlier ones. A preemption says
 * nothing of the stage, and is passed over. A user's resume starts the count again.
 */
function stallsOf(stage: string, events: Iterable<LedgerEvent>): number {
  const [furthest, blameless] = [new Map<string, number>(), new Set<number>()];
  let stalls = 0;
  for (const { type, data } of events) {
    if (type === 'attempt.started' && data.request !== null) {
      stalls = 0;
      furthest.clear();
    } else if (type === 'job.reported' && data.state === 'PREEMPTED') {
      blameless.add(data.launch);
    } else if ((type === 'checkpoint.saved' || type === 'stage.progress') && data.stage === stage) {
      const reached = type === 'checkpoint.saved' ? data.step : data.done;
      if (reached !== null && reached <= (furthest.get(type) ?? 0)) continue;
      if (reached !== null) furthest.set(type, reached);
      blameless.add(data.launch);
      stalls = 0;
    } else if (type === 'stage.sealed' && data.stage === stage) {
      stalls = 0;
    } else if (type === 'stage.interrupted' && data.stage === stage && data.by === 'scheduler') {
      if (!blameless.has(data.launch)) stalls++;
    }
  }
  return stalls;
}

/** `events` gives the run's, and is called only if the stage has had that many jobs. */
export function refuseStalled(run: RunState, stage: string, events: () => Iterable<LedgerEvent>): void {
  const { limit_ms, deadline } = run.budget.terms;
  if (limit_ms !== null || deadline !== null || stageState(run, stage).launches < MOST_STALLS) return;
  if (stallsOf(stage, events()) < MOST_STALLS) return;
  throw new TritiumError(
    'stage',
    `Slurm ended ${MOST_STALLS} jobs of stage ${stage} in a row that reported no new checkpoint or progress, and no budget bounds the run; raise \`slurm.time\` or set a \`budget\` and run \`tritium amend ${run.id} --reason TEXT\`, or repeat the command for ${MOST_STALLS} more`,
  );
}
