/** Freezes a plan and its inputs as a new run. */
import { randomBytes } from 'node:crypto';
import { closeSync } from 'node:fs';
import { canonicalJson } from '../../events/canonical.js';
import type { Submission } from '../../events/frozen-plan.js';
import type { Draft } from '../../events/vocabulary.js';
import { Surveyor } from '../../evidence/comparison.js';
import type { Ledger } from '../../ledger/ledger.js';
import { folderIdentity } from '../../platform/run-folder.js';
import { ownsItsFiles, type RunState } from '../../projections/run/state.js';
import { budgetTerms } from '../../scheduler/allowance.js';
import { refuseUsedCarry, type Inheritance } from '../admission/carries.js';
import { givesWay, heldBy, rivalsOf } from '../admission/claims.js';
import { forRun } from '../context.js';
import { measureInputs } from '../integrity/checks.js';
import { clearLooseCheckpoints } from '../integrity/set-aside.js';
import { takePlanLocks } from '../run/locks.js';
import { runById, type Scope } from './scope.js';

export interface Creation {
  readonly request: string;
  readonly fresh: boolean;
  /** The run that this folder and plan stood for until now. */
  readonly previous?: RunState;
  readonly inheritance?: Inheritance;
}

export function storeSubmission(
  ledger: Ledger,
  { plan, source, source_text }: Submission,
): { plan: string; source: string; source_digest: string } {
  const { blobs } = ledger.store;
  return { plan: blobs.put(canonicalJson(plan)), source, source_digest: blobs.put(source_text) };
}

/** The runs that must be closed for this plan to write its outputs. It throws for one that will not give way. */
export function displacedRuns(
  scope: Scope,
  submission: Submission,
  options: { fresh: boolean; own?: RunState },
): RunState[] {
  const rivals = rivalsOf(scope.ledger, submission, options.own);
  const standing = rivals.find(
    (rival) => scope.runners.isDriving(rival.run) || !(options.fresh || givesWay(rival)),
  );
  if (standing) throw heldBy(standing);
  return rivals.map(({ run }) => run);
}

export function displace({ ledger }: Scope, runs: readonly RunState[], by: string): void {
  for (const run of runs.filter(ownsItsFiles)) {
    ledger.append(run, [
      { type: 'run.closed', data: { as: 'superseded', reason: `its place was taken by run ${by}` } },
    ]);
  }
}

export async function createRun(scope: Scope, submission: Submission, creation: Creation): Promise<RunState> {
  const { ledger, runners, cache, clock } = scope;
  const { folder, key, plan } = submission;
  const { previous, inheritance, fresh } = creation;
  const inTheWay = (): RunState[] => [
    ...(previous ? [previous] : []),
    ...displacedRuns(scope, submission, { fresh, own: previous }),
  ];
  if (inheritance) refuseUsedCarry(ledger, inheritance);
  for (const run of inTheWay()) await runners.demandStopped(run, 'starting another in its place');

  // The locks come first, so that a folder in use is refused before gigabytes are read.
  const locks = takePlanLocks(plan, folder);
  const inputs = await measureInputs(ledger, new Surveyor(folder, plan.ignore, cache), plan.inputs).finally(
    () => locks.forEach((fd) => closeSync(fd)),
  );

  // Nothing is awaited from here on, so no other request can claim the same paths or carry in between.
  const id = randomBytes(8).toString('hex');
  const displaced = inTheWay();
  if (inheritance) refuseUsedCarry(ledger, inheritance);
  if (previous && fresh) clearLooseCheckpoints(forRun(scope, previous), previous.stages.values());
  displace(scope, displaced, id);
  const created: Draft = {
    type: 'run.created',
    data: {
      ...storeSubmission(ledger, submission),
      name: plan.name,
      key,
      folder,
      folder_id: folderIdentity(folder),
      budget: budgetTerms(plan, clock().wall, inheritance?.budget),
      carry: inheritance?.carry ?? null,
      request: creation.request,
    },
  };
  ledger.append({ id }, [created, ...inputs.map((data): Draft => ({ type: 'input.frozen', data }))]);
  const run = runById(scope, id);
  ledger.anchor(run);
  return run;
}
