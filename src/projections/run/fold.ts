/** `state = fold(events)`. The fold changes its state in place, which keeps a long replay cheap. */
import { TritiumError } from '../../errors.js';
import type { LedgerEvent } from '../../events/vocabulary.js';
import { recordEventFile, recordLogRead, recordReport } from '../reported/fold.js';
import { recordSample } from '../usage.js';
import { keepStage, resetStage, restoreStage } from './amended-work.js';
import { countTick } from './budget.js';
import { discardDoubt, holdOutput, holdStage, recordChange, recordCheck } from './doubt.js';
import { recordEnvironment } from './environment.js';
import {
  attestOutput,
  dropCheckpoint,
  moveAside,
  pruneCopies,
  pruneFile,
  recordOutput,
  recordSignature,
  releaseCheckpoints,
  saveCheckpoint,
  startCollecting,
} from './evidence.js';
import { endHook, queueHook, startHook } from './hook.js';
import { recordExposure, recountUnisolated } from './isolation.js';
import { changeClock, endJob, reportJob, startJob } from './jobs.js';
import {
  endAttempt,
  endLaunch,
  markReady,
  readSpoolLine,
  settleStage,
  startAttempt,
  startLaunch,
} from './journal.js';
import { adoptKey } from './keys.js';
import { amendRun, beginAmendment, createRun } from './lifecycle.js';
import { recordLook } from './looks.js';
import { checkCopiedSeal, recordReusedOutput, reuseStage } from './reuse.js';
import { requireOutdated } from './optional/outdated.js';
import { retryStage, updatePassedOver } from './optional/passed-over.js';
import { assertLegal, openLaunch, planOf, type BlobLookup } from './rules.js';
import { recordSelection } from './selection.js';
import { openAttempt, type LedgerState, type RunState } from './state.js';

type OwnEvent = LedgerEvent<'ledger.created' | 'key.rotated' | 'anchor.superseded'>;
type RunEvent = Exclude<LedgerEvent, OwnEvent | LedgerEvent<'run.created'>>;

function evolveLedger(state: LedgerState, event: OwnEvent): void {
  assertLegal(
    event.run === null && event.n === ++state.ownEvents,
    "the ledger's own events are out of order",
  );
  if (event.type === 'ledger.created') state.identity = event.data;
  if (event.type !== 'anchor.superseded') return adoptKey(state, event);
  const { marks } = event.data;
  assertLegal(marks.spent_ms >= (state.superseded.get(marks.run)?.marks.spent_ms ?? 0), 'spend fell');
  state.superseded.set(marks.run, event.data);
}

function evolveRun(run: RunState, event: RunEvent, blob: BlobLookup): void {
  switch (event.type) {
    case 'run.amended':
      return amendRun(run, event, blob);
    case 'run.moved':
      Object.assign(run, { folder: event.data.folder, folderId: event.data.folder_id });
      return;
    case 'run.closed':
      assertLegal(!openAttempt(run), 'the run was closed during an attempt');
      assertLegal(run.closed === null || run.closed.as === 'cancelled', 'the run was closed twice');
      run.closed = { ...event.data, seq: event.seq };
      return;
    case 'input.frozen':
      beginAmendment(run);
      run.inputs.set(event.data.path, event.data);
      run.frozenAfter = run.attempts.length;
      return;
    case 'input.released':
      beginAmendment(run);
      run.inputs.delete(event.data.path);
      return;
    case 'sources.stored':
      assertLegal(!openAttempt(run), 'sources were stored during an attempt');
      run.manifests.push(event.data.manifest);
      return;
    case 'stage.reset':
      if (event.data.outdated) requireOutdated(run, planOf(run, blob), event.data.stage);
      else beginAmendment(run);
      return resetStage(run, planOf(run, blob), event);
    case 'stage.retried':
      return retryStage(run, event);
    case 'stage.kept':
      beginAmendment(run);
      return keepStage(run, planOf(run, blob), event);
    case 'stage.restored':
      return restoreStage(run, event);
    case 'launch.checked':
      return recordCheck(run, event);
    case 'input.changed':
      return recordChange(run, event);
    case 'output.held':
      return holdOutput(run, planOf(run, blob), event);
    case 'stage.held':
      return holdStage(run, planOf(run, blob), event);
    case 'doubt.discarded':
      return discardDoubt(run, event);
    case 'input.edited':
      if (event.data.file === null) run.edited.delete(event.data.path);
      else run.edited.set(event.data.path, event.data.file);
      return;

    case 'attempt.started':
      return startAttempt(run, planOf(run, blob), event);
    case 'attempt.waiting':
      assertLegal(openAttempt(run), 'no attempt is open');
      run.waiting = event.data;
      return;
    case 'attempt.halting':
      assertLegal(openAttempt(run), 'no attempt is open');
      run.halting = event.data;
      return;
    case 'attempt.ended':
      return endAttempt(run, planOf(run, blob), event);
    case 'environment.recorded':
      return recordEnvironment(run, event);
    case 'budget.tick':
      return countTick(run, event);
    case 'budget.rebased':
      return changeClock(run, event);

    case 'launch.started':
      return startLaunch(run, planOf(run, blob), event);
    case 'launch.adopted':
      openLaunch(run, event.data.launch).adopted = true;
      return;
    case 'service.ready':
      return markReady(run, event);
    case 'launch.stopping': {
      const launch = openLaunch(run, event.data.launch);
      launch.stopping = true;
      launch.failure ??= event.data.failure;
      return;
    }
    case 'launch.killed':
      openLaunch(run, event.data.launch);
      return;
    case 'launch.sampled':
      return recordSample(run, event);
    case 'launch.ended':
      return endLaunch(run, planOf(run, blob), event);
    case 'job.reported':
      return reportJob(run, event);
    case 'job.started':
      return startJob(run, planOf(run, blob), event);
    case 'job.unisolated':
      return recountUnisolated(run, planOf(run, blob), event);
    case 'job.ended':
      return endJob(run, event);

    case 'stage.progress':
    case 'stage.metric':
    case 'stage.params':
    case 'metrics.purged':
    case 'event_file.damaged':
      return recordReport(run, event);
    case 'event_file.read':
      return recordEventFile(run, event);
    case 'log.read':
      return recordLogRead(run, event);
    case 'stage.record': {
      const stage = readSpoolLine(run, event.data);
      stage.recordsAfter ??= event.seq - 1;
      stage.lastSaved = event.seq;
      return;
    }
    case 'stage.refusal':
      readSpoolLine(run, event.data);
      openLaunch(run, event.data.launch).failure ??= { kind: event.data.kind, message: event.data.message };
      return;
    case 'spool.rejected':
      readSpoolLine(run, event.data);
      return;
    case 'checkpoint.saved':
      readSpoolLine(run, event.data).lastSaved = event.seq;
      return saveCheckpoint(run, event, blob);
    case 'checkpoint.released':
      return releaseCheckpoints(readSpoolLine(run, event.data), event.data.path);
    case 'checkpoint.dropped':
      return dropCheckpoint(run, event);

    case 'selection.made':
      return recordSelection(run, planOf(run, blob), event);
    case 'holdout.used':
      return recordLook(run, planOf(run, blob), event);
    case 'holdout.exposed':
      return recordExposure(run, event);
    case 'evidence.recorded':
      return recordOutput(run, event, blob);
    case 'stage.sealed':
    case 'stage.failed':
    case 'stage.interrupted':
      return settleStage(run, planOf(run, blob), event);
    case 'output.reused':
      return recordReusedOutput(run, planOf(run, blob), event);
    case 'stage.reused':
      return reuseStage(run, planOf(run, blob), event);
    case 'evidence.altered':
      run.altered.add(event.data.path);
      return;
    case 'evidence.restored':
      run.altered.delete(event.data.path);
      return;
    case 'recovery.moved':
      return moveAside(run, event);
    case 'gc.started':
      return startCollecting(run, event);
    case 'file.pruned':
      return pruneFile(run, event);
    case 'copies.pruned':
      return pruneCopies(run, event);
    case 'gc.finished':
      assertLegal(run.collectingAfter !== null, 'no gc was under way');
      run.collectingAfter = null;
      return;
    case 'report.written':
      run.report = event.data;
      return;
    case 'run.attested':
      return attestOutput(run, event);
    case 'model.signed':
      return recordSignature(run, event);
    case 'hook.due':
      return queueHook(run, event);
    case 'hook.started':
      return startHook(run, event);
    case 'hook.ended':
      return endHook(run, event);
    case 'secret.found':
      for (const digest of event.data.digests) run.secretFiles.add(digest);
      return;
    case 'output.abandoned':
    case 'recovery.returned':
    case 'evidence.withheld':
    case 'run.exported':
      return;
    default:
      throw unknownType(event satisfies never);
  }
}

function unknownType({ seq, type }: LedgerEvent): TritiumError {
  return new TritiumError(
    'unestablished',
    `event ${seq} is a ${type}, which a newer tritium wrote; upgrade tritium`,
  );
}

/** Applies one event to the state. If it throws IllegalEvent, the state must be discarded. */
export function evolve(state: LedgerState, event: LedgerEvent, blob: BlobLookup): void {
  assertLegal(
    (event.type === 'ledger.created') === (event.seq === 1),
    'only the first event names the ledger',
  );
  if (event.type === 'ledger.created' || event.type === 'key.rotated' || event.type === 'anchor.superseded')
    return evolveLedger(state, event);
  if (event.type === 'run.created') return createRun(state, event, blob);
  if (event.run === null) throw unknownType(event);
  const run = state.runs.get(event.run);
  assertLegal(run, `run ${event.run} was never created`);
  state.runs.touch(run);
  assertLegal(event.n === ++run.events, `the events of run ${run.id} are out of order`);
  run.latestAt = Math.max(run.latestAt, event.at);
  evolveRun(run, event, blob);
  updatePassedOver(run, event, blob);
  if (event.type === 'stage.reused') checkCopiedSeal(state, run, event);
}
