/** Stops a stage that can never finish in one job. Evictions use no retry, so without a budget nothing else would. */
import { TritiumError } from '../../errors.js';
import type { LedgerEvent } from '../../events/vocabulary.js';
import { stageState } from '../../projections/run/rules.js';
import type { RunState } from '../../projections/run/state.js';

const MAX_STALLS = 3;

/**
 * Counts the stage's latest jobs that Slurm ended before they got further than the earlier ones. A preemption says
 * nothing about the stage, and is skipped. A user's resume starts the count again.
 */
function countStalls(stage: string, events: Iterable<LedgerEvent>): number {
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

/** Throws if the stage has stalled. `events` is called only once the stage has had enough jobs for that. */
export function refuseStalled(run: RunState, stage: string, events: () => Iterable<LedgerEvent>): void {
  const { limit_ms, deadline } = run.budget.terms;
  if (limit_ms !== null || deadline !== null || stageState(run, stage).launches < MAX_STALLS) return;
  if (countStalls(stage, events()) < MAX_STALLS) return;
  throw new TritiumError(
    'stage',
    `Slurm ended ${MAX_STALLS} jobs of stage ${stage} in a row that reported no new checkpoint or progress, and no budget bounds the run; raise \`slurm.time\` or set a \`budget\` and run \`tritium amend ${run.id} --reason TEXT\`, or repeat the command for ${MAX_STALLS} more`,
  );
}
