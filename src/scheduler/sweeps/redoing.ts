/** Which work a plain `tritium run` may void in order to do it again, and which needs an amendment. */
import type { FrozenPlan } from '../../events/frozen-plan.js';
import { namesText } from '../../projections/history/enforcement.js';
import { plannedStage, stageState } from '../../projections/run/rules.js';
import type { RunState } from '../../projections/run/state.js';

/** Work that took longer than this is voided only when the user asks for that. */
const MAX_REDONE_MINUTES = 10;
const MAX_NAMED = 4;

export function stageList(names: readonly string[]): string {
  // One name more is shorter than "and 1 more".
  return namesText(names, names.length === MAX_NAMED + 1 ? names.length : MAX_NAMED);
}

export function timeSpentMs(run: RunState, stages: readonly string[]): number {
  return stages.reduce((sum, name) => sum + stageState(run, name).durationMs, 0);
}

/** Returns the holdouts that the run has seen, if doing these stages again would choose or look again. */
export function holdoutsAtStake(run: RunState, plan: FrozenPlan, stages: readonly string[]): string[] {
  const seen = [...new Set(run.looks.map(({ path }) => path))];
  const planned = stages.map((name) => plannedStage(plan, name));
  return seen.filter((path) => planned.some(({ select, inputs }) => select ?? inputs.includes(path)));
}

/** Returns what would be lost by voiding the work of these stages, if that is too much to do unasked. */
export function costOfRedoing(
  run: RunState,
  plan: FrozenPlan,
  stages: readonly string[],
): string | undefined {
  const holdouts = holdoutsAtStake(run, plan, stages);
  if (holdouts.length > 0)
    return `redo ${stageList(stages)} after the holdout ${holdouts.join(', ')} was seen`;
  const resumable = stages.filter((name) => {
    const { state, checkpoints } = stageState(run, name);
    return state !== 'sealed' && checkpoints.length + plannedStage(plan, name).keep.length > 0;
  });
  if (resumable.length > 0) return `void what ${stageList(resumable)} saved to resume from`;
  return timeSpentMs(run, stages) > MAX_REDONE_MINUTES * 60_000
    ? `redo ${stageList(stages)}, which took over ${MAX_REDONE_MINUTES} minutes`
    : undefined;
}
