import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { TritiumError } from '../../events/errors.js';
import { disagreement, readAnchor } from '../../ledger/anchors.js';
import { supersede as supersedeAnchors } from '../../ledger/succession.js';
import { isFolder, PRIVATE_FOLDER } from '../../platform/run-folder.js';
import { withFolderClaim } from '../folder-claim.js';
import type { Request, Results } from '../protocol.js';
import type { Scope } from './scope.js';

/** Records the anchors in a folder that this ledger does not extend, so that their runs can have successors. */
export function supersede(
  { ledger, runners, clock }: Scope,
  { folder, reason }: Request<'supersede'>,
): Promise<Results['supersede']> {
  const privateFolder = join(folder, PRIVATE_FOLDER);
  if (!isFolder(privateFolder))
    throw new TritiumError('input', `${folder} has no ${PRIVATE_FOLDER}/; name the folder of a run`);
  const record = (): Promise<Results['supersede']> => {
    const files = readdirSync(privateFolder)
      .filter((name) => name.endsWith('.anchor'))
      .flatMap((name) => readAnchor(join(privateFolder, name)) ?? [])
      .filter(({ anchor }) => disagreement(anchor, ledger.store, ledger) !== undefined);
    const spentBy = (run: string): number => ledger.state.superseded.get(run)?.marks.spent_ms ?? -1;
    const entries = supersedeAnchors(files, reason, ledger.store.blobs, clock());
    ledger.commit(entries.filter(({ data: { marks } }) => marks.spent_ms > spentBy(marks.run)));
    ledger.anchor();
    return Promise.resolve({
      runs: entries.map(({ data: { marks } }) => ({
        run: marks.run,
        spent_seconds: spentBy(marks.run) / 1000,
      })),
    });
  };
  return runners.inTurn(folder, () => withFolderClaim(ledger.home, folder, record));
}
