import { statSync } from 'node:fs';
import { lineageOf } from '../../audit/lineage.js';
import { TritiumError } from '../../events/errors.js';
import { withAnchored } from '../../ledger/anchored.js';
import { bothDigestsOf } from '../../ledger/evidence-files.js';
import { Home } from '../../platform/home.js';
import { measure } from '../../platform/measure.js';
import { pathIdentity } from '../../platform/paths.js';
import { lineageView } from '../../views/lineage.js';
import { printResult, type JsonFlag } from '../output.js';

async function digestsOf(given: string): Promise<string[]> {
  const path = pathIdentity(given);
  const stats = statSync(path, { throwIfNoEntry: false });
  if (stats?.isFile())
    return Object.entries(await bothDigestsOf(path)).map(([name, hex]) => `${name}:${String(hex)}`);
  if (!stats?.isDirectory())
    throw new TritiumError('input', `there is no file or folder ${given}; check the path`);
  // An input's links are followed, and an output's are not.
  const measured = [await measure(path, { followLinks: false }), await measure(path, { followLinks: true })];
  return [...new Set(measured.flatMap((each) => each?.digest ?? []))];
}

export async function why(path: string, flags: JsonFlag): Promise<void> {
  const home = new Home();
  const digests = await digestsOf(path);
  const lineage = await withAnchored(home, ({ store, replayed }) =>
    lineageOf(store, digests, replayed.head.seq),
  );
  if (lineage.sightings.length === 0) {
    throw new TritiumError(
      'unestablished',
      `the ledger in ${home.path} names nothing with the content of ${path} (${String(digests[0])}); it was made elsewhere, or has changed since`,
    );
  }
  printResult(flags, { path, digests, ...lineage }, () => lineageView(path, lineage));
}
