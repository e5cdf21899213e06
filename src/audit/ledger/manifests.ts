/** Checks that a manifest describes the frozen inputs, so that `checkout` and the launches get what the ledger names. */
import { posix } from 'node:path';
import type { LedgerEvent } from '../../events/vocabulary.js';
import type { BlobSource } from '../../ledger/blobs.js';
import { hasJunkName } from '../../platform/files/junk.js';
import { filesOf } from '../../projections/run/listings.js';
import { assertLegal } from '../../projections/run/rules.js';
import type { LedgerState } from '../../projections/run/state.js';
import { readManifest } from '../../store/manifest.js';

export function checkManifest(
  event: LedgerEvent<'sources.stored'>,
  state: LedgerState,
  blobs: BlobSource,
): void {
  const sources = readManifest(event.data.manifest, blobs.json);
  const frozen = new Set<string>();
  for (const input of state.runs.get(event.run ?? '')?.inputs.values() ?? []) {
    for (const file of filesOf(input, blobs.json)) {
      const path = posix.normalize(file.path);
      frozen.add(`${file.digest} ${path}`);
      // An older listing may name junk files that had gone by the time the run got its copies.
      const isAccounted = sources.files.has(path) || sources.uncopiedAt(path) || hasJunkName(path);
      assertLegal(isAccounted, `its manifest leaves out the frozen input ${path}`);
    }
  }
  const stray = sources.manifest.files.find(({ path, digest }) => !frozen.has(`${digest} ${path}`));
  assertLegal(!stray, `its manifest has a ${String(stray?.path)} that was not frozen`);
}
