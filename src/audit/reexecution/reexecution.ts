/** Redoes recorded work as an ordinary plan and compares the results. Only this check catches a signed false result. */
import { join, resolve } from 'node:path';
import type { LedgerReader } from '../../client/ledger-reader.js';
import { TritiumError } from '../../errors.js';
import type { FrozenPlan, FrozenStage, Submission } from '../../events/frozen-plan.js';
import type { Evidence } from '../../events/values.js';
import { describeDifference, differenceOf, Surveyor } from '../../evidence/comparison.js';
import type { EventStore } from '../../ledger/store.js';
import { NO_BUDGET } from '../../plan/budget-schema.js';
import { PRIVATE_FOLDER } from '../../platform/run-folder.js';
import type { LocatedRun } from '../runs.js';

export interface Original {
  readonly store: EventStore;
  readonly run: LocatedRun;
  readonly plan: FrozenPlan;
}

export interface Comparison {
  /** How many digests and values were compared. */
  readonly compared: number;
  readonly differences: readonly string[];
  /** How the conditions differed from the run's, in which case a different result proves nothing. */
  readonly other_conditions: string | null;
}

export interface Reexecution {
  readonly what: string;
  /** Fills an empty folder, and returns the plan that redoes the work there. */
  prepare(scratch: string): Promise<Submission>;
  /** `again` reads the ledger in which that plan has completed, as the run `id`. */
  compare(again: LedgerReader, id: string, folder: string): Promise<Comparison>;
}

export function planFor(folder: string, stage: FrozenStage, rest: Partial<FrozenPlan> = {}): Submission {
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

export function unfitToReplay(what: string): TritiumError {
  return new TritiumError('altered', `${what}, so a replay would show nothing; put it back`);
}

/** Throws unless these inputs and outputs still match the ledger. */
export async function demandIntact(
  { store, run, plan }: Original,
  named: { readonly input?: readonly Evidence[]; readonly output?: readonly Evidence[] },
): Promise<void> {
  const scanner = new Surveyor(run.folder, plan.ignore, undefined, { run, blobs: store.blobs });
  for (const subject of ['input', 'output'] as const) {
    for (const recorded of named[subject] ?? []) {
      const difference = differenceOf(recorded, await scanner[subject](recorded.path), store.blobs);
      if (difference && subject === 'input' && run.pruned.inputs.has(recorded.path)) {
        throw new TritiumError(
          'unestablished',
          `\`tritium gc\` pruned ${resolve(run.folder, recorded.path)}, which a replay needs; make it again, with the digest ${recorded.digest}`,
        );
      }
      if (difference) throw unfitToReplay(`the ${subject} ${describeDifference(difference)}`);
    }
  }
}
