/** Where a frozen stage runs. The frozen plan says all that the fold needs, so readers load no executor. */
import type { FrozenStage, Placement } from '../../events/frozen-plan.js';

/** Stored plans keep this executor's settings under a key of their own, and an unchanged file must freeze to the same bytes. */
const STORED_SLURM = { name: 'slurm', capabilities: { queues: true, ownClock: true } };

/** With no stage, it returns the placement of a service or a hook: the daemon's own machine. */
export function placementOf(stage?: FrozenStage): Placement {
  if (stage?.slurm) return { ...STORED_SLURM, settings: stage.slurm };
  const settings = { nodes: 1, gpus: stage?.gpus ?? null };
  return stage?.executor ?? { name: 'local', capabilities: { queues: false, ownClock: false }, settings };
}

/** Returns the keys of a frozen stage that `placementOf` reads back as `placement`. */
export function placementKeys(placement: Placement): Partial<FrozenStage> {
  return placement.name === STORED_SLURM.name ? { slurm: placement.settings } : { executor: placement };
}

/**
 * Whether the stage's launches are jobs: launches whose start and end the daemon cannot time itself. A job is
 * charged from `job.started` to `job.ended`, and gets its devices from its executor.
 */
export function runsAsJob(stage?: FrozenStage): boolean {
  const { queues, ownClock } = placementOf(stage).capabilities;
  return queues || ownClock;
}
