/** Whether the steps and validations in the ledger are those that the plan calls for. */
import type { Campaign } from './campaign.js';
import { committedSegments, completedStep, stageFacts } from './facts.js';
import { scoreOf } from './figures.js';
import { differences, type Problems } from './problems.js';
import type { StepValues } from './records.js';
import { learningRate, nextDue, windowOrder } from './schedule.js';
import { committedSteps, committedValidations } from './steps.js';

export function* checkSegments({ params, facts }: Campaign): Problems {
  let reached = 0;
  for (const [index, segment] of committedSegments(facts).entries()) {
    if (segment.resumed_from_step !== reached) {
      yield `segments[${index}] resumes from step ${segment.resumed_from_step}, but the one before ends at ${reached}`;
    }
    reached = segment.completed_step;
  }
  const completed = completedStep(facts);
  if (reached !== completed)
    yield `segments end at step ${reached}, but the checkpoint is of step ${completed}`;
  if (completed > params.steps || (stageFacts(facts, 'train').sealed && completed < params.steps)) {
    yield `training ended at completed_step ${completed}, but configured_steps is ${params.steps}`;
  }
}

const isMagnitude = (value = NaN) => Number.isFinite(value) && value >= 0;

/** Stops at the first bad step, since all after it would be reported too. */
export function* checkTimings({ history, params, facts, prepared }: Campaign): Problems {
  const windowsOf = windowOrder(params, prepared.windows);
  function problemOf(step: number, values: StepValues): string | undefined {
    const [window = 0] = windowsOf(step);
    const lr = params.schedule && learningRate(params, step);
    if (values.window !== window) return `has window_index ${values.window}, not ${window}`;
    if (!isMagnitude(values.elapsed_us)) return 'has no valid elapsed time';
    if (!Number.isFinite(values.loss)) return 'has no finite loss';
    if (values.lr !== lr) return `has the learning rate ${values.lr ?? 'of adam.lr'}, not ${lr ?? 'adam.lr'}`;
    if (params.clip_norm !== undefined && !isMagnitude(values.gradient_norm))
      return 'has no valid gradient norm';
    return undefined;
  }

  let covered = 0;
  for (const { step, values } of committedSteps(facts, history.events())) {
    const problem = step === covered + 1 ? problemOf(step, values) : `is of step ${step}, not ${covered + 1}`;
    if (problem !== undefined) {
      yield `step_timings[${covered}] ${problem}`;
      return;
    }
    covered = step;
  }
  const completed = completedStep(facts);
  if (covered !== completed) yield `step_timings cover ${covered} steps, but completed_step is ${completed}`;
}

export function* checkValidations({ history, params, facts, prepared }: Campaign): Problems {
  const { validate_every: every, steps, seq_len: seqLen } = params;
  if (every === undefined) return;
  let due = 0;
  for (const { step, values } of committedValidations(facts, history.events())) {
    if (step !== due) {
      yield `validation has step ${step} where ${due > steps ? 'it should end' : `step ${due} was next`}`;
      return;
    }
    const total = values.validation_negative_log_likelihood;
    const { perplexity } = scoreOf(total, prepared.validation_windows ?? 0, seqLen);
    yield* differences(
      `validation[step ${step}]`,
      { perplexity: values.validation_perplexity },
      { perplexity },
    );
    due = step === steps ? Infinity : nextDue(step, every, steps);
  }
  // A step is saved before it is validated, so the newest may still be owed.
  const owedBefore = completedStep(facts) + (stageFacts(facts, 'train').sealed ? 1 : 0);
  if (due < owedBefore) yield `validation lacks step ${due}`;
}
