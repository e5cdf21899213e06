/** Where a campaign's stages run: on which engine, with how many GPUs, and by which executor. */
import type { FrozenStage } from '../../events/frozen-plan.js';
import { chosenExecutors, type ChosenExecutor } from '../../executors/index.js';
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
  executor: ChosenExecutor | undefined,
): Partial<FrozenStage> {
  const engine = engineOfStage(stage, choice);
  const { nodes = 1, ranks_per_node: ranks = 1 } = engine?.distributed ?? {};
  const gpus = engine?.device === 'cuda' ? ranks : null;
  return {
    gpus,
    ...(engine?.distributed && { retries: DISTRIBUTED_RETRIES }),
    ...executor?.freeze({ nodes, gpus }),
  };
}

/** A run that has begun in `folder` keeps its engine, unless this start is `fresh`. */
export async function placeCampaign(
  request: EngineRequest,
  folder: string,
  { fresh = false }: { readonly fresh?: boolean } = {},
): Promise<Placement> {
  const [cluster] = chosenExecutors(request);
  // Fail now if nothing can start the other nodes, rather than after the stages that precede training.
  if (!cluster && (request.distributed?.nodes ?? 1) > 1) nodeCommand(process.env);
  return place(request, { frozen: fresh ? undefined : await frozenChoice(folder), cluster });
}
