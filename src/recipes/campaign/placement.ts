/** Where a campaign's stages run: on which engine, with how many GPUs, and whether under Slurm. */
import type { FrozenStage } from '../../events/frozen-plan.js';
import { freezeSlurm, type WrittenSlurm } from '../../executors/slurm/schema.js';
import { place, type Placement } from './engine/choice.js';
import type { EngineRequest } from './engine/request.js';
import { nodeCommand } from './engine/torch/commands.js';
import { frozenChoice } from './frozen-choice.js';
import type { TorchChoice } from './rules/gpu.js';

/** A lost rank is seldom the campaign's fault, so training starts again from its checkpoint unasked. */
const DISTRIBUTED_RETRIES = 2;

/** Only training has several ranks, and the artifact's score is the native engine's check on the other. */
export function engineOfStage(stage: string, choice: TorchChoice | undefined): TorchChoice | undefined {
  if (!choice || stage === 'score-artifact') return undefined;
  return stage === 'train' ? choice : { name: choice.name, device: choice.device };
}

/** Nothing, for a campaign that runs natively on this machine. */
export function resourcesOf(
  stage: string,
  choice: TorchChoice | undefined,
  slurm: WrittenSlurm | undefined,
): Partial<FrozenStage> {
  const engine = engineOfStage(stage, choice);
  const { nodes = 1, ranks_per_node: ranks = 1 } = engine?.distributed ?? {};
  const gpus = engine?.device === 'cuda' ? ranks : null;
  const job = slurm && { ...slurm, nodes, gpus: undefined, gpu_type: gpus ? slurm.gpu_type : undefined };
  return {
    gpus,
    ...(engine?.distributed && { retries: DISTRIBUTED_RETRIES }),
    ...(job && { slurm: freezeSlurm(job, gpus) }),
  };
}

/** A run that has begun in `folder` keeps its engine, unless this start is `fresh`. */
export async function placeCampaign(
  request: EngineRequest & { readonly slurm?: WrittenSlurm },
  folder: string,
  { fresh = false }: { readonly fresh?: boolean } = {},
): Promise<Placement> {
  const { slurm, distributed } = request;
  // A want of means to start the other nodes shows now, and not after the stages before training.
  if ((distributed?.nodes ?? 1) > 1) nodeCommand(process.env, slurm !== undefined);
  return place(request, {
    frozen: fresh ? undefined : await frozenChoice(folder),
    cluster: slurm && { hasGpus: (slurm.gpus ?? 0) > 0 },
  });
}
