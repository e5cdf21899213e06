/** The engine that a campaign's run froze with its plan. */
import { withReader } from '../client/ledger-reader.js';
import type { CampaignParams } from '../events/campaign/params.js';
import { TritiumError } from '../events/errors.js';
import { readAnchor } from '../ledger/anchors.js';
import { folderAnchorPath } from '../platform/run-folder.js';
import type { Circumstances } from './engine/choice.js';

/** The folder's anchor names its run, even after a move. Undefined if this ledger has no run there. */
export async function frozenChoice(folder: string): Promise<Circumstances['frozen']> {
  try {
    const run = readAnchor(folderAnchorPath({ folder, key: 'campaign' }))?.anchor.runs[0]?.run;
    if (run === undefined) return undefined;
    const plan = await withReader((reader) => reader.planOf(run));
    return { engine: (plan.params as CampaignParams).engine };
  } catch (error) {
    // The daemon meets the same trouble, starts nothing, and has the better account of it.
    if (error instanceof TritiumError) return undefined;
    throw error;
  }
}
