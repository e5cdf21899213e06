/**
 * The rules of `tritium run`. `decideSubmit` picks the run, and `decideResume` picks the next step for one that
 * exists. A step may wait, and the run may change meanwhile, so the daemon asks again after each.
 */
import { isDeepStrictEqual as same } from 'node:util';
import type { Failure } from '../../errors.js';
import type { FrozenPlan, Submission } from '../../events/frozen-plan.js';
import type { Budget } from '../../events/values.js';
import type { EventData } from '../../events/vocabulary.js';
import { overridesOf, setFlags } from '../../plan/variants/overrides.js';
import { policyOf } from '../../projections/run/policy.js';
import {
  openAttempt,
  standingOutcome,
  type Checkpoint,
  type LedgerState,
  type RunState,
  type StageState,
} from '../../projections/run/state.js';
import { keepingDefaults, movedOnRemedy, planChanges } from '../amendment.js';
import { doubtFailure } from '../decide-stages.js';
import { addedMembers, keepingPredecessors } from '../sweeps/members.js';
import { retriesOnRepeat, type Retries } from '../sweeps/retries.js';
import type { Identity } from './identify.js';

/** A predecessor's spend, limit and deadline, from which its successor starts. */
export interface Inheritance {
  readonly carry: NonNullable<EventData<'run.created'>['carry']>;
  readonly budget: Budget;
}

export interface SubmitFacts {
  readonly request: string;
  readonly fresh: boolean;
  readonly identity: Identity;
  /** The request's carry, with its signature checked. */
  readonly carried?: Inheritance;
}

export interface Creation {
  readonly do: 'create';
  readonly previous?: RunState;
  readonly inheritance?: Inheritance;
  /** Whether the folder holds the anchor of a run that does not continue here. */
  readonly hasForeignAnchor: boolean;
}

interface Refusal {
  readonly do: 'refuse';
  readonly failure: Failure;
}

function refuse(kind: Failure['kind'], message: string): Refusal {
  return { do: 'refuse', failure: { kind, message } };
}

function recoveredSpend(state: LedgerState, run: string): Inheritance | undefined {
  const found = state.superseded.get(run);
  if (!found) return undefined;
  const { anchor: note, ledger, marks } = found;
  return { carry: { id: run, ledger, run, spent_ms: marks.spent_ms, note }, budget: marks.budget };
}

export function decideSubmit(
  state: LedgerState,
  { request, fresh, identity, carried }: SubmitFacts,
): Refusal | Creation | { readonly do: 'move' | 'resume'; readonly run: RunState } {
  // Whatever has happened in the folder since, a repeated request must not start over again, or start another's run.
  const [own] = state.runs.find(['request', request]);
  if (own && (fresh || carried || own.closed)) return { do: 'resume', run: own };

  if ('run' in identity) {
    const { run } = identity;
    if (identity.is === 'moved') return { do: 'move', run };
    if (!fresh && (!carried || run.carry?.id === carried.carry.id)) return { do: 'resume', run };
    if (fresh || run.closed)
      return { do: 'create', previous: run, inheritance: carried, hasForeignAnchor: false };
    return refuse(
      'input',
      `run ${run.id} has already begun here without this carry; leave the carry out, or add --fresh`,
    );
  }
  if (identity.is === 'refused' && !fresh && !carried) return { do: 'refuse', failure: identity.failure };
  const recovered = identity.is === 'successor' && !fresh ? recoveredSpend(state, identity.of) : undefined;
  const { is, previous } = identity;
  return { do: 'create', previous, inheritance: carried ?? recovered, hasForeignAnchor: is !== 'new' };
}

export interface ResumeFacts {
  readonly request: string;
  readonly submission: Pick<Submission, 'plan' | 'source'>;
  /** The step to rewind to, if the request has one. */
  readonly rewind?: number;
  /** Whether this daemon is driving the run, and whether any of its launches is alive. */
  readonly isDriven: boolean;
  readonly hasLiveLaunch: boolean;
  readonly wall: number;
  /** The steps that this request has taken so far. */
  readonly done: ReadonlySet<ResumeStep['do']>;
}

export type ResumeStep =
  | Refusal
  | { readonly do: 'stop'; readonly before: string }
  | { readonly do: 'rewind'; readonly discards: { stage: StageState; checkpoints: Checkpoint[] }[] }
  /** Records the amendment that adds these members to their groups. */
  | { readonly do: 'extend'; readonly members: readonly string[] }
  | ({ readonly do: 'retry' } & Retries)
  | { readonly do: 'wait' | 'amend' | 'restore' | 'check' | 'report' }
  /** The last step: join the open attempt, start a new one, or answer with the run as it is. */
  | { readonly do: 'attach' | 'start' | 'answer' };

/** A recipe checks its inputs in its first stage. Correcting what that stage refused is amended automatically. */
function awaitsCorrection(run: RunState, plan: FrozenPlan): boolean {
  const wasRefused = run.attempts.at(-1)?.ended?.failure?.kind === 'input';
  const hasSeal = [...run.stages.values()].some(({ state }) => state === 'sealed');
  return policyOf(plan).validatesInFirstStage && plan.amendable && wasRefused && !hasSeal;
}

/** Returns the submitted plan in the form in which it is compared with the run's. */
function comparablePlan(run: RunState, plan: FrozenPlan, { submission }: ResumeFacts): FrozenPlan {
  const wasSealed = (name: string): boolean =>
    run.stages.get(name)?.state === 'sealed' || run.voided.some(({ stage }) => stage.name === name);
  // The name is only a label, and by default the folder's, so renaming that folder is a move like any other.
  return { ...keepingPredecessors(plan, keepingDefaults(plan, submission.plan), wasSealed), name: plan.name };
}

/** Other values are another variant, and no change that an amendment could accept. */
function refuseOtherVariant(
  run: RunState,
  plan: FrozenPlan,
  { submission }: ResumeFacts,
): Refusal | undefined {
  const own = overridesOf(plan);
  if (run.closed ?? same(own, overridesOf(submission.plan))) return undefined;
  return refuse(
    'input',
    `the name ${run.name} is taken by run ${run.id}, which has${setFlags(own) || ' no --set'}; give the same to resume it, choose another name with --as, or replace it with --fresh`,
  );
}

function refuseChangedPlan(run: RunState, plan: FrozenPlan, facts: ResumeFacts): Refusal | undefined {
  const [change, ...more] = planChanges(plan, comparablePlan(run, plan, facts));
  if (change === undefined) return undefined;
  const what = more.length > 0 ? `${change}, and ${more.length} more` : change;
  return refuse(
    'altered',
    `${plan.own_folder ? run.key : facts.submission.source} is not the plan that run ${run.id} froze: ${what}; ${movedOnRemedy(run, plan)}`,
  );
}

function decideRewind(run: RunState, target: number): ResumeStep {
  if (openAttempt(run)) return { do: 'stop', before: 'rewinding it' };
  const stages = [...run.stages.values()].filter(
    ({ state, checkpoints }) => state !== 'sealed' && checkpoints.length > 0,
  );
  const steps = [0, ...stages.flatMap(({ checkpoints }) => checkpoints.flatMap(({ step }) => step ?? []))];
  if (!steps.includes(target)) {
    return refuse(
      'input',
      `no unfinished stage has a checkpoint at step ${target}; rewind to one of ${steps.join(', ')}`,
    );
  }
  const isLater = ({ step }: Checkpoint): boolean => (step ?? Infinity) > target;
  const discards = stages.map((stage) => ({ stage, checkpoints: stage.checkpoints.filter(isLater) }));
  return { do: 'rewind', discards };
}

export function decideResume(run: RunState, plan: FrozenPlan, facts: ResumeFacts): ResumeStep {
  const { rewind, isDriven, done } = facts;
  const isOpen = openAttempt(run) !== undefined;
  const isRepeat = run.requests.has(facts.request);
  const otherVariant = refuseOtherVariant(run, plan, facts);
  if (otherVariant) return otherVariant;
  // A stop that is under way is finished first, so that this request resumes the run. But a failing run lets its
  // other stages finish, which may take hours, so the request watches that instead.
  const isDraining = run.halting?.outcome === 'failed' && isDriven && facts.hasLiveLaunch;
  if (isOpen && run.halting && !isDraining) return { do: 'stop', before: 'resuming it' };
  if (!isOpen && isDriven) return { do: 'wait' };
  if (run.closed)
    return refuse('stopped', `run ${run.id} is closed (${run.closed.reason}); start again with --fresh`);
  if (!done.has('amend') && awaitsCorrection(run, plan)) return { do: 'amend' };

  const doubt = isOpen ? undefined : doubtFailure(run, plan);
  if (doubt) return { do: 'refuse', failure: doubt };
  const members =
    isOpen || done.has('extend') ? [] : addedMembers(run, plan, comparablePlan(run, plan, facts));
  // Only the plan may have changed, so the inputs and outputs are checked before anything is recorded.
  if (members.length > 0) return done.has('check') ? { do: 'extend', members } : { do: 'check' };
  const changed = refuseChangedPlan(run, plan, facts);
  if (changed) return changed;
  if (rewind !== undefined && !isRepeat && !done.has('rewind')) return decideRewind(run, rewind);
  if (isOpen) return { do: 'attach' };

  if (run.amended && !done.has('restore')) return { do: 'restore' };
  if (!done.has('check')) return { do: 'check' };
  const outcome = standingOutcome(run);
  if (!done.has('retry') && !isRepeat && outcome !== 'exhausted') {
    const retries = retriesOnRepeat(run, plan, facts.wall);
    if (retries.notices.length > 0) return { do: 'retry', ...retries };
  }
  if (outcome === 'completed' && !done.has('report')) return { do: 'report' };
  const isFinished =
    outcome === 'completed' || outcome === 'exhausted' || (isRepeat && outcome !== undefined);
  return { do: isFinished ? 'answer' : 'start' };
}
