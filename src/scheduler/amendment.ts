/** What differs between two plans, and which stages that can affect. */
import { isDeepStrictEqual as same } from 'node:util';
import type { FrozenPlan, FrozenStage } from '../events/frozen-plan.js';
import type { Evidence } from '../events/values.js';
import { keepingWholeFolder } from '../plan/inputs.js';
import { hasSameShell, keepingShell, usesShell } from '../plan/shell/shell.js';
import { hasOptionalStages } from '../projections/run/optional/passed-over.js';
import { placementOf } from '../projections/run/placement.js';
import { policyOf } from '../projections/run/policy.js';
import { plannedStage, planOf, type BlobLookup } from '../projections/run/rules.js';
import { isOver, workId, type Basis, type RunState, type StageState } from '../projections/run/state.js';

/** The keys that affect what a stage makes. The others say only when and for how long it runs. */
const KEYS_THAT_SHAPE_OUTPUTS = [
  'run',
  'select',
  'check',
  'needs',
  'uses',
  'inputs',
  'outputs',
  'keep',
  'gpus',
] as const;

/** The number of devices that share the work may affect a stage's outputs, unlike where and for how long it runs. */
export function deviceCounts(stage: FrozenStage): [nodes: number, gpus: number | null] {
  const { nodes, gpus } = placementOf(stage).settings;
  return [nodes, gpus];
}

function changedKeys<Shape extends object>(before: Shape, after: Shape): (keyof Shape & string)[] {
  return (Object.keys({ ...after, ...before }) as (keyof Shape & string)[]).filter(
    (key) => !same(before[key], after[key]),
  );
}

function byName<Item extends { name: string }>(items: readonly Item[]): Map<string, Item> {
  return new Map(items.map((item) => [item.name, item]));
}

function describeChanges<Item extends { name: string }>(
  what: string,
  before: Item[],
  after: Item[],
): string[] {
  const [old, present] = [byName(before), byName(after)];
  const removed = before
    .filter(({ name }) => !present.has(name))
    .map(({ name }) => `${what} ${name} was removed`);
  const others = after.flatMap((item) => {
    const previous = old.get(item.name);
    if (!previous) return [`${what} ${item.name} was added`];
    const keys = changedKeys(previous, item).map((key) => key.replace(/_(ms|bytes)$/, ''));
    return keys.length > 0 ? [`${what} ${item.name} has another ${keys.join(', ')}`] : [];
  });
  return [...removed, ...others];
}

function isMap(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** Leaves out the `parameters` of members that were frozen before that key existed. Their names hold the values. */
function keepingBareMembers(before: FrozenPlan, after: FrozenPlan): FrozenPlan {
  const bare = new Set(before.stages.filter(({ parameters }) => !parameters).map(({ name }) => name));
  const stages = after.stages.map((stage) => {
    const { parameters, ...rest } = stage;
    return parameters && bare.has(stage.name) ? rest : stage;
  });
  return { ...after, stages };
}

/** Returns the submitted plan without the new defaults that the stored one lacks, so that an unchanged file is no change. */
export function keepingDefaults(before: FrozenPlan, submitted: FrozenPlan): FrozenPlan {
  const after = keepingWholeFolder(before, keepingShell(before, keepingBareMembers(before, submitted)));
  const { isolation, ...rest } = after;
  return before.isolation === undefined && isolation !== 'required' ? rest : after;
}

function parameterChanges({ parameters: old = {} }: FrozenPlan, { parameters = {} }: FrozenPlan): string[] {
  const shown = (value: string | undefined): string =>
    value === undefined ? 'nothing' : JSON.stringify(value);
  return changedKeys(old, parameters).map(
    (name) => `the parameter ${name} went from ${shown(old[name])} to ${shown(parameters[name])}`,
  );
}

/** Describes each difference between two plans in one phrase. */
export function planChanges(before: FrozenPlan, after: FrozenPlan): string[] {
  const own = changedKeys(before, after).flatMap((key) => {
    if (key === 'stages' || key === 'services') return [];
    if (key === 'parameters') return parameterChanges(before, after);
    if (key !== 'params' || !isMap(before.params) || !isMap(after.params)) return [`\`${key}\` changed`];
    return changedKeys(before.params, after.params).map((setting) => `\`${setting}\` changed`);
  });
  const changes = [
    ...own,
    ...describeChanges('service', before.services, after.services),
    ...describeChanges('stage', before.stages, after.stages),
  ];
  return changes.length === 0 && !same(before, after) ? ['the order of its parts changed'] : changes;
}

/** The remedy for a plan, input or output that differs from the ledger. */
export function acceptanceRemedy(run: RunState, plan: FrozenPlan): string {
  const amend = plan.amendable ? `accept it with \`tritium amend ${run.id} --reason TEXT\`, ` : '';
  return `put it back, ${amend}or start again with --fresh`;
}

/** The remedy for a plan or input that has changed, where the run could go on with what it has stored. */
export function movedOnRemedy(run: RunState, plan: FrozenPlan): string {
  const hasCopies = policyOf(plan).mountsCopies && (run.manifests.length > 0 || plan.inputs.length === 0);
  if (!hasCopies) return acceptanceRemedy(run, plan);
  const frozen = isOver(run) ? '' : 'resume on the stored copies with --frozen, ';
  // Without --keep, the amendment would set a one-line run's checkpoints aside.
  const keep = plan.one_line && !isOver(run) ? ` --keep ${plan.stages[0]?.name}` : '';
  const amend = plan.amendable ? `accept it with \`tritium amend ${run.id}${keep} --reason TEXT\`, ` : '';
  return `put it back, ${frozen}${amend}or start a new run with ${plan.one_line ? '--name' : '--as'} NAME or --fresh`;
}

interface FileChanges {
  readonly changedInputs: ReadonlySet<string>;
  /** Stages whose sealed outputs are no longer what the ledger says. */
  readonly alteredStages: ReadonlySet<string>;
  /** Called for each affected stage, in the plan's order. A stage that is kept affects no other. */
  readonly isKept?: (name: string, needsStand: boolean) => boolean;
}

/** Whether two plans, which both have the stage, tell it to make the same thing. */
function isSameStage(before: FrozenPlan, after: FrozenPlan, name: string): boolean {
  const [old, stage] = [plannedStage(before, name), plannedStage(after, name)];
  // Moving a token from `env` to `secrets` changes only where it comes from.
  const ownVariables = (env: Record<string, string> = {}): object =>
    Object.fromEntries(Object.entries(env).filter(([variable]) => !after.secrets?.includes(variable)));
  const serviceIn = ({ services }: FrozenPlan, used: string): object => {
    const service = services.find((each) => each.name === used);
    return { ...service, env: ownVariables(service?.env), timeout_ms: 0 };
  };
  const shellUsers = [stage, ...after.services.filter((service) => stage.uses.includes(service.name))];
  return (
    same(before.params, after.params) &&
    (hasSameShell(before, after) || !shellUsers.some(usesShell)) &&
    KEYS_THAT_SHAPE_OUTPUTS.every((key) => same(old[key], stage[key])) &&
    same(ownVariables(old.env), ownVariables(stage.env)) &&
    same(deviceCounts(old), deviceCounts(stage)) &&
    stage.uses.every((used) => same(serviceIn(before, used), serviceIn(after, used)))
  );
}

/** The stages of the old plan whose work is void under the new one. */
export function affectedStages(
  before: FrozenPlan,
  after: FrozenPlan,
  { changedInputs, alteredStages, isKept }: FileChanges,
): string[] {
  const oldStages = byName(before.stages);
  const stands = new Set<string>();
  for (const { name, needs, inputs } of after.stages.filter((stage) => oldStages.has(stage.name))) {
    if (alteredStages.has(name)) continue;
    const needsStand = needs.every((need) => stands.has(need));
    const isUnchanged = isSameStage(before, after, name) && !inputs.some((path) => changedInputs.has(path));
    if ((needsStand && isUnchanged) || isKept?.(name, needsStand)) stands.add(name);
  }
  return before.stages.map(({ name }) => name).filter((name) => !stands.has(name));
}

/** Why `--keep` cannot carry a stage's work over to the new plan, or undefined if it can. */
export function obstacleToKeeping(
  before: FrozenPlan,
  after: FrozenPlan,
  name: string,
  isFinished: boolean,
): string | undefined {
  const stage = after.stages.find((each) => each.name === name);
  if (!stage) return 'the plan no longer has it';
  const old = plannedStage(before, name);
  const key = (['outputs', 'needs', 'select'] as const).find((each) => !same(old[each], stage[each]));
  return isFinished && key ? `it has finished, and its \`${key}\` changed` : undefined;
}

/** A run as it is, or as it would be after an amendment. */
export interface ProposedRun {
  readonly plan: FrozenPlan;
  readonly inputs: ReadonlyMap<string, Evidence>;
  readonly stages: ReadonlyMap<string, StageState>;
}

/** Whether the stage would now be run by the same definition, on the same inputs, after the same work of its needs. */
export function hasSameBasis(
  name: string,
  basis: Basis,
  { plan, inputs, stages }: ProposedRun,
  blob: BlobLookup,
): boolean {
  return (
    isSameStage(planOf(basis, blob), plan, name) &&
    basis.inputs.every(({ path, digest }) => inputs.get(path)?.digest === digest) &&
    plannedStage(plan, name).needs.every((need, index) => {
      const work = stages.get(need);
      if (basis.needs[index] === null && hasOptionalStages(plan)) return work?.state !== 'sealed';
      return (
        work !== undefined &&
        workId(work) === basis.needs[index] &&
        (work.state === 'sealed' || plannedStage(plan, need).every_attempt)
      );
    })
  );
}
