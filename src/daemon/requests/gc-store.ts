/** The `gc-store` request: records which copies runs give up, and deletes those that no run needs. */
import { rmSync } from 'node:fs';
import { findStoreGarbage } from '../../evidence/gc/copies.js';
import { syncPath } from '../../platform/files/durable.js';
import type { Request, Results } from '../../protocol/requests.js';
import { ContentStore } from '../../store/content-store.js';
import { runById, type Scope } from './scope.js';

/** A crash leaves copies that no run needs, which the next gc deletes. */
export function gcStore(scope: Scope, { run, copies }: Request<'gc-store'>): Promise<Results['gc-store']> {
  const { ledger, runners } = scope;
  // A submission stores its copies, or finds them there, before it commits the event that names them.
  return runners.betweenTurns(() => {
    const contents = new ContentStore(ledger.home.store);
    const { found, paths } = findStoreGarbage(
      { state: ledger.state, blob: ledger.store.blobs.json, contents },
      { run: run === undefined ? undefined : runById(scope, run), copies },
    );
    const prunings = found.runs.filter(({ why }) => why === null);
    for (const { id, min_bytes, bytes } of prunings)
      ledger.append({ id }, [{ type: 'copies.pruned', data: { min_bytes, bytes } }]);
    for (const path of paths) rmSync(path, { force: true });
    if (paths.length > 0) syncPath(contents.folder);
    // Anchor only now, since on a full disk the deletions make room for it.
    if (prunings.length > 0) ledger.anchor();
    return found;
  });
}
