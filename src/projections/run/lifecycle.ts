/** Folds the events that create and amend a run. */
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { Budget } from '../../events/values.js';
import type { LedgerEvent } from '../../events/vocabulary.js';
import { assertLegal, planOf, type BlobLookup } from './rules.js';
import { openAttempt, pendingStage, type LedgerState, type RunState } from './state.js';

/** Whether `given` is at most `bound`. Null means unlimited. */
export function isWithin(given: number | null, bound: number | null): boolean {
  return (given ?? Infinity) <= (bound ?? Infinity);
}

function requireWithinPlan({ limit_ms, deadline }: Budget, { budget }: FrozenPlan): void {
  assertLegal(isWithin(limit_ms, budget.wall_ms), 'the run was given more than its plan allows');
  assertLegal(isWithin(deadline, budget.deadline), 'the run was given longer than its plan allows');
}

function claimsPaths({ claims, stages }: FrozenPlan): boolean {
  return claims.length > 0 || stages.some(({ outputs, keep }) => outputs.length + keep.length > 0);
}

export function createRun(state: LedgerState, event: LedgerEvent<'run.created'>, blob: BlobLookup): void {
  const { data, run: id, at } = event;
  assertLegal(id !== null && !state.runs.has(id) && event.n === 1, 'a run needs a new id');
  const plan = planOf(data, blob);
  requireWithinPlan(data.budget, plan);
  if (data.carry) {
    assertLegal(!state.carries.has(data.carry.id), 'a carry was accepted twice');
    state.carries.set(data.carry.id, id);
  }
  state.runs.add({
    id,
    key: data.key,
    createdAt: at,
    createdSeq: event.seq,
    carry: data.carry,
    name: data.name,
    folder: data.folder,
    folderId: data.folder_id,
    source: data.source,
    sourceDigest: data.source_digest,
    plan: data.plan,
    recipe: plan.recipe,
    claimsPaths: claimsPaths(plan),
    events: 1,
    latestAt: at,
    requests: new Set([data.request]),
    closed: null,
    amending: false,
    amended: false,
    amendments: [],
    voided: [],
    attempts: [],
    halting: null,
    waiting: null,
    evicted: false,
    budget: { terms: data.budget, spentMs: data.carry?.spent_ms ?? 0, gpuMs: 0, countedTo: null },
    stages: new Map(plan.stages.map(({ name }) => [name, pendingStage(name)])),
    launchCount: 0,
    launches: new Map(),
    inputs: new Map(),
    manifests: [],
    frozenAfter: 0,
    environments: [],
    enforced: [],
    exposures: [],
    holdouts: new Map(),
    // A successor resumes from what its predecessor kept.
    kept: new Set(data.carry ? plan.stages.flatMap(({ keep }) => keep) : []),
    altered: new Set(),
    edited: new Map(),
    secretFiles: new Set(),
    pruned: { checkpoints: 0, inputs: new Set(), copies: [] },
    collectingAfter: null,
    hook: { due: [], started: null, warned: false, failures: 0, last: null },
    looks: [],
    report: null,
    attestations: new Map(),
    signatures: new Map(),
  });
}

export function amendRun(run: RunState, { data }: LedgerEvent<'run.amended'>, blob: BlobLookup): void {
  assertLegal(planOf(run, blob).amendable, 'the plan forbids amendments');
  assertLegal(run.closed === null && !openAttempt(run), 'only a stopped run can be amended');
  const plan = planOf(data, blob);
  requireWithinPlan(data.budget, plan);
  // Attestations quote the old plan and budget, so an amendment invalidates them.
  run.attestations.clear();
  // An amendment measures every input, so each is on disk again.
  run.pruned.inputs.clear();
  run.stages = new Map(plan.stages.map(({ name }) => [name, run.stages.get(name) ?? pendingStage(name)]));
  const { limit_ms, deadline } = run.budget.terms;
  run.hook.warned &&= limit_ms === data.budget.limit_ms && deadline === data.budget.deadline;
  run.budget.terms = data.budget;
  run.name = plan.name;
  run.plan = data.plan;
  run.claimsPaths = claimsPaths(plan);
  run.source = data.source;
  run.sourceDigest = data.source_digest;
  run.requests.add(data.request);
  run.amendments.push(data.reason);
  run.amending = false;
  run.amended = [...run.stages.values()].some(({ state }) => state !== 'sealed') || !wasCompleted(run);
}

function wasCompleted(run: RunState): boolean {
  return !run.amended && run.attempts.at(-1)?.ended?.outcome === 'completed';
}

/** An amendment's resets and inputs come first, and its `run.amended` closes them. */
export function beginAmendment(run: RunState): void {
  assertLegal(!openAttempt(run), 'an input or stage was changed during an attempt');
  run.amending = run.attempts.length > 0;
}
