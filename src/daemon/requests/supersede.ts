import { TritiumError } from '../../errors.js';
import { anchorMismatch, anchorsIn } from '../../ledger/anchors.js';
import { supersede as supersedeAnchors } from '../../ledger/succession.js';
import type { Request, Results } from '../../protocol/requests.js';
import { withFolderClaim } from '../admission/folder-claim.js';
import { endOrphans, lastHeartbeat } from '../run/orphans.js';
import type { Scope } from './scope.js';

/** Records a lost ledger's anchors in a folder, so that their runs can have successors. */
export function supersede(
  { ledger, runners, clock, executors }: Scope,
  { folder, reason }: Request<'supersede'>,
): Promise<Results['supersede']> {
  const files = anchorsIn(folder).filter(
    ({ anchor }) => anchorMismatch(anchor, ledger.store, ledger) !== undefined,
  );
  // A ledger that is behind its own anchor would go on to sign a second history under the same name.
  if (files.some(({ anchor }) => anchor.ledger === ledger.signer.name)) {
    throw new TritiumError(
      'altered',
      `this ledger has lost events of its own; run \`tritium recover ${folder} --reason TEXT\``,
    );
  }
  const record = (): Promise<Results['supersede']> => {
    const spentBy = (run: string): number => ledger.state.superseded.get(run)?.marks.spent_ms ?? -1;
    const entries = supersedeAnchors(files, reason, ledger.store.blobs, clock(), lastHeartbeat);
    ledger.commit(entries.filter(({ data: { marks } }) => marks.spent_ms > spentBy(marks.run)));
    ledger.anchor();
    return Promise.resolve({
      runs: entries.map(({ data: { marks } }) => ({
        run: marks.run,
        spent_seconds: spentBy(marks.run) / 1000,
      })),
    });
  };
  return runners.inTurn(folder, async () => {
    for (const { run } of files.flatMap(({ anchor }) => anchor.runs))
      await endOrphans(executors, { run, folder });
    return withFolderClaim(ledger.home, folder, record);
  });
}
