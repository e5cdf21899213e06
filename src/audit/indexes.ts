/** Checks the parts of ledger.db that no hash covers. */
import type { EventStore } from '../ledger/store.js';
import { structuralProblem } from '../ledger/threads.js';
import { LONG_EVENTS } from './chain.js';
import { report, type Verification } from './findings.js';

export type StructureCheck = () => Promise<string | undefined>;

/** Has SQLite check the file: a long one at once, on another thread, and a short one when `use` wants the answer. */
export async function withStructureCheck(
  store: EventStore,
  use: (structure: StructureCheck) => Promise<void>,
): Promise<void> {
  if (store.tip().seq < LONG_EVENTS) return use(() => Promise.resolve(store.structuralProblem()));
  const problem = structuralProblem(store.place);
  // A replay that fails first has the better message.
  const ended = problem.catch(() => undefined);
  try {
    await use(() => problem);
  } finally {
    // Until then the thread holds the file open, and the caller may be about to replace or delete it.
    await ended;
  }
}

/** Readers find a run's events through generated columns and their indexes, which no hash covers. */
export async function verifyIndexes(
  store: EventStore,
  found: Verification,
  { path, structure }: { path: string; structure: StructureCheck },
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
