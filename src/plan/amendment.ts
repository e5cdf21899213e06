/** What differs between two plans, and which stages that can affect. */
import { isDeepStrictEqual as same } from 'node:util';
import type { FrozenPlan, FrozenStage } from '../events/frozen-plan.js';
import { usesShell } from './shell.js';

/** The other keys of a stage say when and for how long it runs, not what it makes. */
const KEYS_THAT_SHAPE_OUTPUTS = [
  'run',
  'select',
  'check',
  'env',
  'needs',
  'uses',
  'inputs',
  'outputs',
  'keep',
  'gpus',
] as const;

/** Where a job runs and for how long does not shape its outputs, but how many devices share the work may. */
function widthOf({ slurm, gpus }: FrozenStage): [nodes: number, gpus: number | null] {
  return slurm ? [slurm.nodes, slurm.gpus] : [1, gpus];
}

function changedKeys<Shape extends object>(before: Shape, after: Shape): (keyof Shape & string)[] {
  return (Object.keys({ ...after, ...before }) as (keyof Shape & string)[]).filter(
    (key) => !same(before[key], after[key]),
  );
}

function byName<Item extends { name: string }>(items: readonly Item[]): Map<string, Item> {
  return new Map(items.map((item) => [item.name, item]));
}

function namedChanges<Item extends { name: string }>(what: string, before: Item[], after: Item[]): string[] {
  const [old, present] = [byName(before), byName(after)];
  const removed = before
    .filter(({ name }) => !present.has(name))
    .map(({ name }) => `${what} ${name} was removed`);
  const others = after.flatMap((item) => {
    const previous = old.get(item.name);
    if (!previous) return [`${what} ${item.name} was added`];
    const keys = changedKeys(previous, item).map((key) => key.replace(/_ms$/, ''));
    return keys.length > 0 ? [`${what} ${item.name} has another ${keys.join(', ')}`] : [];
  });
  return [...removed, ...others];
}

function isMap(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** One phrase for each difference. */
export function planChanges(before: FrozenPlan, after: FrozenPlan): string[] {
  const own = changedKeys(before, after).flatMap((key) => {
    if (key === 'stages' || key === 'services') return [];
    if (key !== 'params' || !isMap(before.params) || !isMap(after.params)) return [`\`${key}\` changed`];
    return changedKeys(before.params, after.params).map((setting) => `\`${setting}\` changed`);
  });
  const changes = [
    ...own,
    ...namedChanges('service', before.services, after.services),
    ...namedChanges('stage', before.stages, after.stages),
  ];
  return changes.length === 0 && !same(before, after) ? ['the order of its parts changed'] : changes;
}

export interface Disturbance {
  readonly changedInputs: ReadonlySet<string>;
  /** Stages whose sealed outputs are no longer what the ledger says. */
  readonly alteredStages: ReadonlySet<string>;
}

/** The stages of the old plan whose work is void under the new one. */
export function affectedStages(
  before: FrozenPlan,
  after: FrozenPlan,
  { changedInputs, alteredStages }: Disturbance,
): string[] {
  const [oldStages, oldServices, services] = [
    byName(before.stages),
    byName(before.services),
    byName(after.services),
  ];
  const shellChanged = (part: Parameters<typeof usesShell>[0] | undefined): boolean =>
    part !== undefined && usesShell(part) && !same(before.shell, after.shell);
  const serviceChanged = (name: string): boolean =>
    shellChanged(services.get(name)) ||
    !same({ ...oldServices.get(name), timeout_ms: 0 }, { ...services.get(name), timeout_ms: 0 });
  const stands = new Set<string>();
  const isAffected = (stage: FrozenStage, old: FrozenStage): boolean =>
    alteredStages.has(stage.name) ||
    KEYS_THAT_SHAPE_OUTPUTS.some((key) => !same(old[key], stage[key])) ||
    shellChanged(stage) ||
    !same(widthOf(old), widthOf(stage)) ||
    stage.inputs.some((path) => changedInputs.has(path)) ||
    stage.uses.some(serviceChanged) ||
    stage.needs.some((need) => !stands.has(need));
  for (const stage of same(before.params, after.params) ? after.stages : []) {
    const old = oldStages.get(stage.name);
    if (old && !isAffected(stage, old)) stands.add(stage.name);
  }
  return before.stages.map(({ name }) => name).filter((name) => !stands.has(name));
}
