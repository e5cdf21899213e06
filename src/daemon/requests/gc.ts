/** Frees a run's old files. What is to go is committed before any of it is deleted. */
import type { Draft } from '../../events/vocabulary.js';
import { bytesOf, pathsOf, type Garbage, type RunGarbage } from '../../evidence/gc/garbage.js';
import { Names } from '../../evidence/gc/names.js';
import { Recovery } from '../../evidence/gc/recovery.js';
import { isInItsFolder, surveyRun } from '../../evidence/gc/survey.js';
import { ownsItsFiles, type RunState } from '../../projections/run/state.js';
import type { Request, Results } from '../../protocol/requests.js';
import { withFolderClaim } from '../admission/folder-claim.js';
import { checkFolderAnchor } from '../admission/identify.js';
import { forRun, type RunContext } from '../context.js';
import { isAsRecorded, savedFiles } from '../integrity/set-aside.js';
import { failureOf } from '../log.js';
import { sweepRun } from './gc-sweep.js';
import { runById, type Scope } from './scope.js';

const ALTERED = 'it was altered, and pruning would hide that from `tritium verify`';

function namesIn({ ledger }: Pick<RunContext, 'ledger'>): Names {
  return new Names(ledger.state, ledger.store.blobs);
}

async function isIntact({ ledger, run, surveyor }: RunContext, item: Garbage): Promise<boolean> {
  if (item.kind === 'cache')
    return (await surveyor.input(item.path))?.digest === run.inputs.get(item.path)?.digest;
  if (item.kind !== 'checkpoint') return true;
  for (const file of savedFiles(ledger.store, item.checkpoint))
    if (!(await isAsRecorded(run, file))) return false;
  return true;
}

function draftOf(item: Garbage): Draft {
  return item.kind === 'checkpoint'
    ? { type: 'checkpoint.dropped', data: { stage: item.stage, checkpoint: item.checkpoint, as: 'pruned' } }
    : { type: 'file.pruned', data: { path: item.path, kind: item.kind, bytes: item.bytes } };
}

async function collect(context: RunContext, recovery: Recovery, found: RunGarbage): Promise<RunGarbage> {
  const { ledger, run } = context;
  const altered = new Set<Garbage>();
  for (const item of found.garbage) if (!(await isIntact(context, item))) altered.add(item);

  // Nothing is awaited from here to the commit, so no run can come to name a path in between.
  const names = namesIn(context);
  const [garbage, kept] = [[] as Garbage[], [...found.kept]];
  for (const item of found.garbage) {
    const objections = pathsOf(item).map((path) => names.objection(run, item.kind, path));
    const why = altered.has(item) ? ALTERED : objections.find(Boolean);
    if (why === undefined) garbage.push(item);
    else kept.push({ ...item, why });
  }
  const checkedAfter = ledger.head.seq;
  if (garbage.length > 0)
    ledger.append(run, [{ type: 'gc.started', data: { bytes: bytesOf(garbage) } }, ...garbage.map(draftOf)]);
  await sweepRun({ ...context, names, recovery, checkedAfter });
  return { ...found, unfinished: false, garbage, kept };
}

export function gc(scope: Scope, request: Request<'gc'>): Promise<Results['gc']> {
  const { ledger, runners } = scope;
  const run = runById(scope, request.run);
  return runners.inTurn(run.folder, async () => {
    const survey = {
      state: ledger.state,
      recipes: scope.recipes,
      blobs: ledger.store.blobs,
      recovery: new Recovery(ledger.state, ledger.store, run, scope.recipes),
      keepCheckpoints: request.keep_checkpoints,
    };
    const found = await surveyRun({ ...survey, names: namesIn(scope) }, run);
    if (found.skipped !== null) return found;
    await runners.finished(run);
    checkFolderAnchor(ledger, run);
    return withFolderClaim(ledger.home, run.folder, () =>
      collect(forRun(scope, run), survey.recovery, found),
    );
  });
}

/** Call before any request is heard: each takes its folder's turn at once, so that no new work can come first. */
export function finishCollections(scope: Scope): void {
  const { ledger, runners, log } = scope;
  const finish = async (run: RunState): Promise<void> => {
    if (!isInItsFolder(run)) return;
    checkFolderAnchor(ledger, run);
    const recovery = new Recovery(ledger.state, ledger.store, run, scope.recipes);
    const sweep = { ...forRun(scope, run), names: namesIn(scope), recovery, checkedAfter: Infinity };
    await withFolderClaim(ledger.home, run.folder, () => sweepRun(sweep));
  };
  for (const run of ledger.state.runs.values()) {
    if (run.collectingAfter === null || !ownsItsFiles(run)) continue;
    runners
      .inTurn(run.folder, () => finish(run))
      .catch((error: unknown) =>
        log('warning', `the gc of run ${run.id} is not finished: ${failureOf(error, log).message}`),
      );
  }
}
