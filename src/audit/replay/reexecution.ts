/** Recorded work that is redone as an ordinary plan, and compared. Only this check catches a signed false result. */
import { join } from 'node:path';
import type { LedgerReader } from '../../client/ledger-reader.js';
import type { FrozenPlan, FrozenStage, Submission } from '../../events/frozen-plan.js';
import type { FileDigest } from '../../events/values.js';
import type { BlobSource } from '../../ledger/blobs.js';
import type { EventStore } from '../../ledger/store.js';
import { NO_BUDGET } from '../../plan/budget-schema.js';
import { PRIVATE_FOLDER } from '../../platform/run-folder.js';
import type { RunState } from '../../projections/run/state.js';

/** A run's history, from its home or from a bundle. */
export interface RecordedRun {
  readonly store: Pick<EventStore, 'events' | 'records'> & { readonly blobs: BlobSource };
  readonly run: RunState;
  readonly plan: FrozenPlan;
}

export interface Comparison {
  /** How many digests and values were compared. */
  readonly compared: number;
  readonly differences: readonly string[];
  /** How the conditions differed from the run's, in which case a different result proves nothing. */
  readonly other_conditions: string | null;
}

/** Where a replay's files are. */
export interface Workplace {
  /** The run's folder, or the copy of it that holds what the work reads. */
  readonly folder: string;
  /** The path at which the work's commands see that folder. */
  readonly inside: string;
  /** A folder of the replay's own, which holds any copy. Nothing is written outside it. */
  readonly root: string;
}

export interface Reexecution {
  readonly what: string;
  /** The work reads this stage's inputs, what earlier stages sealed, and perhaps the files of a `checkpoint`. */
  readonly stage: FrozenStage;
  readonly checkpoint?: readonly FileDigest[];
  /** It writes the stage's outputs at their own paths, so it needs a copy of the run's folder. */
  readonly remakesOutputs: boolean;
  /** Returns the plan that redoes the work. */
  submissionIn(place: Workplace): Promise<Submission>;
  /** `again` reads the ledger in which that plan has completed, as the run `id`. `folder` is the workplace's. */
  compare(again: LedgerReader, id: string, folder: string): Promise<Comparison>;
}

export function replaySubmission(
  folder: string,
  stage: FrozenStage,
  rest: Partial<FrozenPlan> = {},
): Submission {
  const plan: FrozenPlan = {
    version: 1,
    name: 'replay',
    recipe: null,
    params: null,
    budget: NO_BUDGET,
    amendable: false,
    parallel: 1,
    inputs: [],
    ignore: [],
    claims: [],
    locks: [],
    services: [],
    stages: [stage],
    ...rest,
  };
  const source = join(PRIVATE_FOLDER, 'replay');
  return { folder, key: 'replay', source, source_text: JSON.stringify(plan), plan };
}
