/** What a campaign's run froze with its plan, and must be offered again to resume. */
import { withReader, type LedgerReader } from '../../client/ledger-reader.js';
import { TritiumError } from '../../errors.js';
import type { FrozenPlan } from '../../events/frozen-plan.js';
import { readAnchor } from '../../ledger/anchors.js';
import { folderAnchorPath } from '../../platform/run-folder.js';
import type { Circumstances } from './engine/choice.js';
import type { CampaignParams } from './rules/params.js';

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
