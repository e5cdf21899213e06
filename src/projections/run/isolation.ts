/** What was enforced on a run's launches: how each was isolated, and whether it read stored copies. */
import type { FrozenPlan, FrozenStage } from '../../events/frozen-plan.js';
import type { Isolation, IsolationSetting } from '../../events/sources.js';
import type { LedgerEvent } from '../../events/vocabulary.js';
import { assertLegal, openLaunch } from './rules.js';
import type { Launch, RunState } from './state.js';

/** What holds for a launch whose events do not say. */
const UNRECORDED: Isolation = { method: 'none', reason: 'the tritium that started it isolated no stage' };

/** With no stage, it returns the setting for a service. */
export function isolationOf(plan: FrozenPlan, stage?: FrozenStage): IsolationSetting {
  return stage?.isolation ?? plan.isolation ?? 'none';
}

/** Counts a launch as it begins to run. A job that never left its queue is not counted. */
export function countEnforced(run: RunState, plan: FrozenPlan, launch: Launch): void {
  const { name, isolation: { method, reason } = UNRECORDED, reads = 'working tree' } = launch;
  for (const path of plan.holdouts ?? []) {
    const holdout = run.holdouts.get(path) ?? { launches: 0, reachedBy: [] };
    run.holdouts.set(path, holdout);
    holdout.launches++;
    const wasGiven = run.looks.some((look) => look.launch === launch.launch && look.path === path);
    if (method === 'none' && !wasGiven && !holdout.reachedBy.includes(name)) holdout.reachedBy.push(name);
  }
  const group = run.enforced.find(
    (each) => each.method === method && each.reason === reason && each.reads === reads,
  );
  if (!group) {
    run.enforced.push({ method, ...(reason !== undefined && { reason }), reads, launches: 1, names: [name] });
    return;
  }
  group.launches++;
  if (!group.names.includes(name)) group.names.push(name);
}

/** Moves a job, which was counted as isolated when it started, to the launches that were not. */
export function recountUnisolated(
  run: RunState,
  plan: FrozenPlan,
  { data }: LedgerEvent<'job.unisolated'>,
): void {
  const launch = openLaunch(run, data.launch);
  const group = run.enforced.find(
    ({ method, reason, reads }) =>
      method === launch.isolation?.method &&
      reason === launch.isolation.reason &&
      reads === (launch.reads ?? 'working tree'),
  );
  assertLegal(launch.job && group && group.method !== 'none', `launch ${data.launch} is no isolated job`);
  if (--group.launches === 0) run.enforced.splice(run.enforced.indexOf(group), 1);
  for (const path of plan.holdouts ?? []) {
    const holdout = run.holdouts.get(path);
    if (holdout) holdout.launches--;
  }
  launch.isolation = { method: 'none', reason: data.reason };
  countEnforced(run, plan, launch);
}

export function recordExposure(run: RunState, { data }: LedgerEvent<'holdout.exposed'>): void {
  const launch = run.launches.get(data.launch);
  assertLegal(launch, `launch ${data.launch} is not under way`);
  run.exposures.push({ ...data, name: launch.name });
}
