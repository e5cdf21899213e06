/** Refuses to go on under another Python until the user accepts it. */
import { describeMachine } from '../../environment/probe.js';
import { failureWithRemedy, type TritiumError } from '../../errors.js';
import { openAttempt, type RunState } from '../../projections/run/state.js';
import { loadSubmitter, type Environment } from '../../protocol/environment.js';
import type { Difference } from '../../scheduler/environment.js';
import type { RunContext } from '../context.js';
import { appendRecord, differenceLines, storedRecord, survey, unaccepted } from './survey.js';

const ACCEPT = 'repeat the command with `--accept-environment REASON`, which keeps all its work';

export function changedPython(run: RunState, differences: readonly Difference[]): TritiumError {
  return failureWithRemedy(
    'altered',
    `run ${run.id} has worked under another Python: ${differenceLines(differences).join(', ')}`,
    `go back to that one, or ${ACCEPT}`,
  );
}

/**
 * Checks the environment of a request that resumes a run or attaches to it, and records the user's acceptance.
 * It awaits nothing, so the run cannot end between the request's decision and its effect.
 */
export function admitEnvironment(
  context: RunContext,
  variables: Environment,
  reason: string | undefined,
): void {
  const { run, ledger } = context;
  const latest = run.environments.at(-1);
  const live = openAttempt(run) && loadSubmitter(ledger.home, run.id);
  if (!latest && !live) return;
  const now = survey(context, variables);
  // Attaching changes only the variables. What is installed while the run is live is its runner's concern.
  const switched = live ? unaccepted(context, now, survey(context, live.variables)) : undefined;
  if (reason === undefined) {
    const differences = switched ?? unaccepted(context, now);
    if (differences.length === 0) return;
    if (!live) throw changedPython(run, differences);
    throw failureWithRemedy(
      'altered',
      `run ${run.id} goes on under another Python than this shell's: ${differenceLines(differences).join(', ')}`,
      `follow it with \`tritium status ${run.id} --watch\`, or to give its later launches this one, ${ACCEPT}`,
    );
  }
  const changes = differenceLines(switched?.length ? switched : unaccepted(context, now));
  if (changes.length === 0) return;
  const machine = latest ? storedRecord(context, latest) : { ...describeMachine(), git: null };
  appendRecord(context, machine, now, { changes, during: [], accepted: reason, pending: false });
}
