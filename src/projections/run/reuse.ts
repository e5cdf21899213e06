/** A stage that is sealed with copies of an equal stage's outputs, and is never launched. */
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { LedgerEvent } from '../../events/vocabulary.js';
import { stageHoldouts } from './looks.js';
import { assertLegal, plannedStage, stageState } from './rules.js';
import { hasWork, openAttempt, type LedgerState, type RunState, type StageState } from './state.js';

function reusingStage(run: RunState, plan: FrozenPlan, name: string): StageState {
  const [stage, planned] = [stageState(run, name), plannedStage(plan, name)];
  assertLegal(openAttempt(run), 'no attempt is open');
  assertLegal(planned.reuse && !hasWork(stage), `${name} may not reuse outputs`);
  assertLegal(stageHoldouts(plan, planned).length === 0, `${name} reused outputs, though it reads a holdout`);
  for (const need of planned.needs)
    assertLegal(stageState(run, need).state === 'sealed', `${name} was reused before ${need} was sealed`);
  return stage;
}

export function recordReusedOutput(
  run: RunState,
  plan: FrozenPlan,
  { data: { stage, ...evidence } }: LedgerEvent<'output.reused'>,
): void {
  const { outputs } = reusingStage(run, plan, stage);
  const next = plannedStage(plan, stage).outputs[outputs.length];
  assertLegal(next?.path === evidence.path, `${evidence.path} is not the next output of ${stage}`);
  outputs.push(evidence);
}

export function reuseStage(
  run: RunState,
  plan: FrozenPlan,
  { data, seq }: LedgerEvent<'stage.reused'>,
): void {
  const { stage: name, metrics, ...origin } = data;
  const stage = reusingStage(run, plan, name);
  const isComplete = stage.outputs.length === plannedStage(plan, name).outputs.length;
  assertLegal(isComplete, `${name} was sealed without its evidence`);
  stage.state = 'sealed';
  stage.reused = { ...origin, seq };
  stage.lastAttempt = run.attempts.length;
  stage.metrics = new Map(Object.entries(metrics));
  if (run.waiting?.stage === name) run.waiting = null;
  for (const path of origin.isolation === 'none' ? (plan.holdouts ?? []) : []) {
    const holdout = run.holdouts.get(path) ?? { launches: 0, reachedBy: [] };
    run.holdouts.set(path, holdout);
    if (!holdout.reachedBy.includes(name)) holdout.reachedBy.push(name);
  }
}

/** Holds a reused stage to the seal that it was copied from. A bundle has only one run, and cannot show that. */
export function checkCopiedSeal(
  state: LedgerState,
  run: RunState,
  { data }: LedgerEvent<'stage.reused'>,
): void {
  const holder = state.runs.get(data.copied_from.run);
  if (!holder) return;
  const original = holder.stages.get(data.copied_from.stage);
  const digests = ({ outputs }: StageState): string => outputs.map(({ digest }) => digest).join();
  const maker = original?.reused?.made_by ?? data.copied_from;
  assertLegal(
    original?.state === 'sealed' && digests(original) === digests(stageState(run, data.stage)),
    `${data.stage} reused outputs that run ${holder.id} had not sealed`,
  );
  assertLegal(
    maker.run === data.made_by.run && maker.stage === data.made_by.stage,
    `${data.stage} names the wrong maker of its outputs`,
  );
}
