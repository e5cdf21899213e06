/** What a campaign's run froze with its plan, and must be offered again to resume. */
import { withReader, type LedgerReader } from '../../../client/ledger-reader.js';
import { TritiumError } from '../../../errors.js';
import type { FrozenPlan, FrozenStage } from '../../../events/frozen-plan.js';
import { chosenExecutors, type ChosenExecutor } from '../../../executors/index.js';
import { readAnchor } from '../../../ledger/anchors.js';
import { folderAnchorPath } from '../../../platform/run-folder.js';
import { place, type Circumstances, type Placement } from '../engine/choice.js';
import { nodeCommand } from '../engine/torch/commands.js';
import type { CampaignParams } from '../rules/params.js';
import type { TorchChoice } from '../rules/ranks.js';
import type { EngineRequest } from './engine-keys.js';

/** The folder's anchor names its run, even after a move. Undefined if this ledger has no run there. */
async function askAboutRun<Answer>(
  folder: string,
  ask: (reader: LedgerReader, run: string) => Answer,
): Promise<Answer | undefined> {
  try {
    const run = readAnchor(folderAnchorPath({ folder, key: 'campaign' }))?.anchor.runs[0]?.run;
    if (run === undefined) return undefined;
    return await withReader((reader) => ask(reader, run));
  } catch (error) {
    // The daemon meets the same trouble, starts nothing, and has the better account of it.
    if (error instanceof TritiumError) return undefined;
    throw error;
  }
}

export function frozenPlan(folder: string): Promise<FrozenPlan | undefined> {
  return askAboutRun(folder, (reader, run) => reader.planOf(run));
}

/** A campaign's only input that `gc` takes is its teacher cache. */
export async function hasPrunedCache(folder: string): Promise<boolean> {
  return (await askAboutRun(folder, (reader, run) => reader.prunedInputsOf(run).length > 0)) ?? false;
}

export async function frozenChoice(folder: string): Promise<Circumstances['frozen']> {
  const plan = await frozenPlan(folder);
  return plan && { engine: (plan.params as CampaignParams).engine };
}

/** Where a campaign's stages run: on which engine, with how many GPUs, and by which executor. */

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
