/** Which stages a run does without: `optional` ones that have no tries left, and those that cannot run without them. */
import type { FrozenPlan, FrozenStage } from '../../../events/frozen-plan.js';
import type { LedgerEvent } from '../../../events/vocabulary.js';
import { assertLegal, familyOf, planOf, stageState, type BlobLookup } from '../rules.js';
import { openAttempt, standingOutcome, type RunState, type StageState } from '../state.js';

const CHANGES_WHAT_IS_PASSED_OVER = new Set<LedgerEvent['type']>([
  'attempt.started',
  'doubt.discarded',
  'run.amended',
  'stage.failed',
  'stage.reset',
  'stage.restored',
  'stage.retried',
]);

const plansWithOptional = new WeakMap<FrozenPlan, boolean>();

export function hasOptionalStages(plan: FrozenPlan): boolean {
  const found = plansWithOptional.get(plan) ?? plan.stages.some(({ optional }) => optional);
  plansWithOptional.set(plan, found);
  return found;
}

/** Only a stage's own failure counts. Altered evidence or a full disk is the whole run's problem. */
function hasGivenUp({ state, failure, failures }: StageState, { optional, retries }: FrozenStage): boolean {
  if (!optional || state !== 'failed' || failures === 0) return false;
  return failure?.kind === 'input' || (failure?.kind === 'stage' && failures > retries);
}

/** One member of each group that it needs is enough. A `select` stage always runs, so that it can say what it lacks. */
function lacksNeeds(run: RunState, { needs, select, only_follows }: FrozenStage): boolean {
  if (select ?? only_follows) return false;
  const present = new Set(needs.filter((need) => !stageState(run, need).passedOver).map(familyOf));
  return needs.some((need) => !present.has(familyOf(need)));
}

/** Brings each stage's `passedOver` up to date after an event has been folded. */
export function updatePassedOver(run: RunState, { type }: LedgerEvent, blob: BlobLookup): void {
  if (!CHANGES_WHAT_IS_PASSED_OVER.has(type)) return;
  const plan = planOf(run, blob);
  // These two may bring marks from another plan.
  if (!hasOptionalStages(plan) && type !== 'run.amended' && type !== 'stage.restored') return;
  for (const planned of plan.stages) {
    const stage = stageState(run, planned.name);
    const isOpen = stage.state !== 'sealed' && stage.state !== 'running' && !stage.doubt;
    stage.passedOver = isOpen && (hasGivenUp(stage, planned) || lacksNeeds(run, planned));
  }
}

/** Whether the run is not waiting for the stage: it is sealed, or the run does without it. */
export function isSettled({ state, passedOver }: StageState): boolean {
  return state === 'sealed' || passedOver;
}

/** The stages that are passed over for a failure of their own, and not for that of a need. */
export function givenUpStages(run: RunState, plan: FrozenPlan): FrozenStage[] {
  return plan.stages.filter((planned) => {
    const stage = stageState(run, planned.name);
    return stage.passedOver && hasGivenUp(stage, planned) && !lacksNeeds(run, planned);
  });
}

export function retryStage(run: RunState, { data }: LedgerEvent<'stage.retried'>): void {
  const stage = stageState(run, data.stage);
  assertLegal(run.closed === null && !openAttempt(run), 'only a stopped run can retry a stage');
  assertLegal(
    stage.state === 'failed' && stage.passedOver,
    `${stage.name} was retried, but was not passed over`,
  );
  stage.failures = 0;
  if (standingOutcome(run) !== 'completed') return;
  run.amended = true;
  // Attestations quote the spend and the end of a run that now goes on.
  run.attestations.clear();
}
