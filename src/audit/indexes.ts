/** Checks the parts of ledger.db that no hash covers. */
import type { EventStore } from '../ledger/store.js';
import { structuralProblem } from '../ledger/threads.js';
import { LONG_EVENTS } from './chain.js';
import { report, type Verification } from './findings.js';

/** Has SQLite check the file: a long one at once, on another thread, and a short one when the answer is wanted. */
export function startStructureCheck(store: EventStore): () => Promise<string | undefined> {
  if (store.tip().seq < LONG_EVENTS) return () => Promise.resolve(store.structuralProblem());
  const problem = structuralProblem(store.place);
  // A replay that fails first has the better message.
  problem.catch(() => undefined);
  return () => problem;
}

/** Readers find a run's events through generated columns and their indexes, which no hash covers. */
export async function verifyIndexes(
  store: EventStore,
  found: Verification,
  { path, structure }: { path: string; structure: () => Promise<string | undefined> },
): Promise<void> {
  const { altered, missing } = store.schemaDifferences();
  const cause = altered[0] === undefined ? await structure() : `${altered[0]} is not as tritium made it`;
  if (cause !== undefined) {
    const message = `the columns or indexes of ${path} cannot be trusted: ${cause}; restore its newest backup`;
    report(found, { subject: 'index', path, message });
  }
  if (missing.length > 0) {
    found.not_established.push(`Someone has removed ${missing.join(', ')} from ${path}.`);
  }
}
