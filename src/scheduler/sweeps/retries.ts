/** Which of the stages that a run passed over get another try. */
import type { FrozenPlan, FrozenStage } from '../../events/frozen-plan.js';
import type { Draft } from '../../events/vocabulary.js';
import { workDoneWithout } from '../../projections/run/optional/outdated.js';
import { givenUpStages } from '../../projections/run/optional/passed-over.js';
import { leftMs } from '../../projections/run/budget.js';
import { stageState } from '../../projections/run/rules.js';
import type { RunState } from '../../projections/run/state.js';
import { allowanceFor } from '../allowance.js';
import { costOfRedoing, holdoutsAtStake, stageList, timeSpentMs } from './redoing.js';

/** The work that would be out of date if these stages sealed, and with them those that were skipped for their sake. */
function workAtStake(run: RunState, plan: FrozenPlan, retried: readonly string[]): string[] {
  const back = new Set(retried);
  for (const { name, needs } of plan.stages)
    if (stageState(run, name).passedOver && needs.some((need) => back.has(need))) back.add(name);
  return workDoneWithout(run, plan, (name) => back.has(name));
}

function whyNotRetried(
  run: RunState,
  plan: FrozenPlan,
  stage: FrozenStage,
  wall: number,
): string | undefined {
  const atStake = workAtStake(run, plan, [stage.name]);
  const spareMs = leftMs(run) - run.budget.terms.grace_ms - timeSpentMs(run, atStake);
  if (spareMs <= 0 || typeof allowanceFor(run, plan, wall, stage) === 'string')
    return `the run has too little time left${plan.amendable ? `; for more, raise \`budget\` and run \`tritium amend ${run.id} --reason TEXT\`` : ''}`;
  const cost = costOfRedoing(run, plan, atStake);
  const remedy = plan.amendable ? `; to allow that, run \`tritium amend ${run.id} --reason TEXT\` first` : '';
  return cost && `a success would ${cost}${remedy}`;
}

export function retryEvents(stages: readonly string[]): Draft[] {
  return stages.map((stage) => ({ type: 'stage.retried', data: { stage } }));
}

/** Says that these stages are tried again, and what follows from that. */
function retryText(run: RunState, plan: FrozenPlan, stages: readonly string[]): string {
  const atStake = workAtStake(run, plan, stages);
  const redone = atStake.length > 0 ? `, and after a success it redoes ${stageList(atStake)}` : '';
  return `it retries ${stageList(stages)}${redone}`;
}

export interface Retries {
  readonly stages: readonly string[];
  /** For the user: what is retried, and why the rest is not. */
  readonly notices: readonly string[];
}

/** What repeating `tritium run` retries. */
export function retriesOnRepeat(run: RunState, plan: FrozenPlan, wall: number): Retries {
  const byReason = new Map<string | undefined, string[]>();
  for (const stage of givenUpStages(run, plan)) {
    const why = whyNotRetried(run, plan, stage, wall);
    byReason.set(why, [...(byReason.get(why) ?? []), stage.name]);
  }
  const notices = [...byReason].map(([why, names]) =>
    why === undefined ? retryText(run, plan, names) : `it does not retry ${stageList(names)}, since ${why}`,
  );
  return { stages: byReason.get(undefined) ?? [], notices };
}

/** What an amendment that changes nothing else retries: every stage that gave up, whatever is at stake. */
export function retriesOnAmendment(run: RunState, plan: FrozenPlan): Retries {
  const stages = givenUpStages(run, plan).map(({ name }) => name);
  if (stages.length === 0) return { stages, notices: [] };
  const seen = holdoutsAtStake(run, plan, workAtStake(run, plan, stages));
  const despite = seen.length > 0 ? `, although this run has seen the holdout ${seen.join(', ')}` : '';
  return { stages, notices: [retryText(run, plan, stages) + despite] };
}
