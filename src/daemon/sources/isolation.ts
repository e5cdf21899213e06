/** Decides how each launch is isolated, and what its record may claim. */
import { TritiumError } from '../../errors.js';
import type { FrozenPlan, FrozenStage } from '../../events/frozen-plan.js';
import type { Isolation } from '../../events/sources.js';
import { findExecutor } from '../../executors/index.js';
import { isolationOf } from '../../projections/run/isolation.js';
import { placementOf, runsAsJob } from '../../projections/run/placement.js';
import { policyOf } from '../../projections/run/policy.js';
import type { RunContext } from '../context.js';
import type { LaunchCommand } from '../python/scripts.js';
import { findDelegate } from './delegation.js';

/** Returns how a launch will be isolated, or undefined for a job, whose node decides. With no stage, it is a service's. */
export async function findIsolation(plan: FrozenPlan, stage?: FrozenStage): Promise<Isolation | undefined> {
  const setting = isolationOf(plan, stage);
  if (setting === 'none') {
    const isOld = (stage?.isolation ?? plan.isolation) === undefined;
    return {
      method: 'none',
      reason: isOld ? 'its plan was frozen without isolation' : 'its plan has `isolation: none`',
    };
  }
  const executor = findExecutor(placementOf(stage).name);
  if (runsAsJob(stage) && !executor.isolation) return undefined;
  const found = (await executor.isolation?.()) ?? {
    method: 'none',
    reason: `${executor.name} cannot isolate a launch`,
  };
  if (setting !== 'required' || found.method === 'namespaces') return found;
  throw new TritiumError(
    'unestablished',
    `${stage?.isolation ? `stage ${stage.name}` : 'the plan'} has \`isolation: required\`, but ${String(found.reason)}; \`tritium doctor\` says how to allow it, or use \`isolation: auto\``,
  );
}

/** A launch that hands its work to a server still gets its sandbox, but the record must not claim that it held. */
export function enforcedIsolation(
  context: RunContext,
  command: LaunchCommand,
  found: Isolation | undefined,
  stage: FrozenStage | undefined,
): Isolation | undefined {
  const { plan } = context;
  const mayDelegate = found?.method !== 'none' && policyOf(plan).hasPlanFile;
  const delegate = mayDelegate ? findDelegate(context, command, runsAsJob(stage)) : undefined;
  if (delegate === undefined) return found;
  const reason = `it may hand its work to ${delegate}, outside its sandbox`;
  if (isolationOf(plan, stage) !== 'required') return { method: 'none', reason };
  throw new TritiumError(
    'unestablished',
    `${stage ? `stage ${stage.name}` : 'a service'} has \`isolation: required\`, but ${reason}; give it \`isolation: auto\``,
  );
}
