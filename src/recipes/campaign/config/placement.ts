/** Where a campaign's stages run: on which engine, GPUs and executor. A resumed run keeps its frozen engine. */
import { withReader, type LedgerReader } from '../../../client/ledger-reader.js';
import { TritiumError } from '../../../errors.js';
import type { FrozenPlan, FrozenStage } from '../../../events/frozen-plan.js';
import { chosenExecutors, type ChosenExecutor } from '../../../executors/index.js';
import { readAnchor } from '../../../ledger/anchors.js';
import { folderAnchorPath } from '../../../platform/run-folder.js';
import { selectEngine, type EngineSelection } from '../engine/choice.js';
import { nodeCommand } from '../engine/torch/processes.js';
import type { CampaignParams } from '../rules/params.js';
import type { TorchChoice } from '../rules/ranks.js';
import type { EngineRequest } from './engine-keys.js';

/** Queries the run that the folder's anchor names, even after a move. Returns undefined if the ledger has none. */
async function askAboutRun<Answer>(
  folder: string,
  ask: (reader: LedgerReader, run: string) => Answer,
): Promise<Answer | undefined> {
  try {
    const run = readAnchor(folderAnchorPath({ folder, key: 'campaign' }))?.anchor.runs[0]?.run;
    if (run === undefined) return undefined;
    return await withReader((reader) => ask(reader, run));
  } catch (error) {
    // The daemon will hit the same error before it starts anything, and explains it better.
    if (error instanceof TritiumError) return undefined;
    throw error;
  }
}

export function frozenPlan(folder: string): Promise<FrozenPlan | undefined> {
  return askAboutRun(folder, (reader, run) => reader.planOf(run));
}

/** Whether `gc` deleted the run's teacher cache, the only input of a campaign that it may delete. */
export async function hasPrunedCache(folder: string): Promise<boolean> {
  return (await askAboutRun(folder, (reader, run) => reader.prunedInputsOf(run).length > 0)) ?? false;
}

/** A lost rank is rarely the campaign's fault, so training restarts from its checkpoint automatically. */
const DISTRIBUTED_RETRIES = 2;

/** Only `train` uses several ranks. `score-artifact` always runs natively, as a check on the torch engine. */
export function engineOfStage(stage: string, choice: TorchChoice | undefined): TorchChoice | undefined {
  if (!choice || stage === 'score-artifact') return undefined;
  return stage === 'train' ? choice : { name: choice.name, device: choice.device };
}

/** Returns a stage's GPUs, retries and executor settings. */
export function stageResources(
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

/** Selects the engine. A run that has started in `folder` keeps its own, unless `fresh` is set. */
export async function selectCampaignEngine(
  request: EngineRequest,
  folder: string,
  { fresh = false, keepsRunning = false }: { readonly fresh?: boolean; readonly keepsRunning?: boolean } = {},
): Promise<EngineSelection> {
  const [cluster] = chosenExecutors(request);
  // Fail now if nothing can start the other nodes, rather than after the stages that precede training.
  if (!cluster && (request.distributed?.nodes ?? 1) > 1) nodeCommand(process.env);
  const plan = fresh ? undefined : await frozenPlan(folder);
  const frozen = plan && { engine: (plan.params as CampaignParams).engine };
  return selectEngine(request, { frozen, cluster, keepsRunning });
}
