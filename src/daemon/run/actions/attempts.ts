/** Starts, renews and ends attempts. */
import { basename, dirname } from 'node:path';
import type { Failure } from '../../../errors.js';
import type { Draft, Outcome } from '../../../events/vocabulary.js';
import { evidenceFiles } from '../../../evidence/files.js';
import { reportOf, writeReport } from '../../../ledger/report-file.js';
import { removeTemporariesIn } from '../../../platform/files/durable.js';
import { joinUnnormalised } from '../../../platform/files/paths.js';
import { withFolderUmask } from '../../../platform/files/umask.js';
import { thisMachine } from '../../../platform/hardware.js';
import { buildVersion } from '../../../platform/installation.js';
import { isFolder } from '../../../platform/run-folder.js';
import { tickTo } from '../../../projections/run/budget.js';
import { openLaunches } from '../../../projections/run/state.js';
import { forgetSubmitter } from '../../../protocol/environment.js';
import type { RunContext } from '../../context.js';
import { checkRun } from '../../integrity/checks.js';
import { recordSecretFiles } from '../../integrity/secret-files.js';
import { setAside } from '../../integrity/set-aside.js';
import { eraseSecretsFromLogs } from '../../secrets.js';
import { hooksDue } from '../../services/hook/facts.js';
import { tidySources } from '../../sources/run-sources.js';

export function attemptStart({ run }: RunContext, request: string | null): Draft {
  const data = { attempt: run.attempts.length + 1, ...thisMachine(), version: buildVersion(), request };
  return { type: 'attempt.started', data };
}

export async function publishReport(context: RunContext): Promise<void> {
  const { run, ledger } = context;
  const report = isFolder(run.folder)
    ? reportOf(ledger.store, run, context.recipes.get(run.recipe))
    : undefined;
  if (!report) return;
  const file = joinUnnormalised(run.folder, report.path);
  removeTemporariesIn(dirname(file), basename(file));
  const digest = await withFolderUmask(run.folder, () =>
    writeReport(run, report, (path) => setAside(context, [path])),
  );
  ledger.append(run, [
    { type: 'report.written', data: { path: report.path, digest, through: report.through } },
  ]);
}

/** Closes the attempt that a dead daemon left open, or that a scheduler cut short, and adopts its live launches into a new one. */
export async function renewAttempt(context: RunContext, request: string | null): Promise<void> {
  const { run, ledger, clock } = context;
  ledger.append(run, [
    ...tickTo(run, clock().mono_ms),
    { type: 'attempt.ended', data: { attempt: run.attempts.length, outcome: 'interrupted', failure: null } },
    ...hooksDue(context, 'interrupted'),
    attemptStart(context, request),
    ...openLaunches(run).map(({ launch }): Draft => ({ type: 'launch.adopted', data: { launch } })),
  ]);
  ledger.anchor(run);
  await publishReport(context);
}

export function cancellation(): Draft {
  return { type: 'run.closed', data: { as: 'cancelled', reason: 'cancelled by request' } };
}

export async function endAttempt(
  context: RunContext,
  outcome: Outcome,
  failure: Failure | null,
): Promise<void> {
  const { run, ledger } = context;
  if (outcome === 'completed') {
    await checkRun(context);
    if (run.halting) return;
  }
  ledger.append(run, [
    { type: 'attempt.ended', data: { attempt: run.attempts.length, outcome, failure } },
    ...(outcome === 'cancelled' ? [cancellation()] : []),
    ...hooksDue(context, outcome),
  ]);
  await windUp(context);
}

/** Cleans up after an attempt. The saved environment is deleted last, so it shows a later daemon that work is left. */
export async function windUp(context: RunContext): Promise<void> {
  const { run, ledger } = context;
  await recordSecretFiles(context, () => evidenceFiles(run, ledger.store.blobs, Infinity));
  try {
    await publishReport(context).finally(() => ledger.anchor(run));
    await tidySources(context);
  } finally {
    await eraseSecretsFromLogs(context);
    forgetSubmitter(ledger.home, run.id);
  }
}
