/** The end of the log that explains a failure, for `run` and `status`. */
import type { LedgerReader } from '../../client/ledger-reader.js';
import { expectedFailure } from '../../errors.js';
import { maskOf } from '../../formats/masking.js';
import { tailOf } from '../../platform/files/text.js';
import type { Home } from '../../platform/home.js';
import { launchFiles, type RunPlace } from '../../platform/run-folder.js';
import { secretValues } from '../../platform/secrets.js';
import { pointedAt } from '../../projections/run/log-pointer.js';
import type { RunStatus } from '../../projections/status.js';
import { withoutEscapes } from '../../views/screen.js';

const LINES_SHOWN = 10;

/** It comes without its colours. A log that cannot be read must not hide the failure. */
export function endOfLog(home: Home, run: RunPlace, launch: number): string[] {
  try {
    const mask = maskOf(secretValues(home, run.id));
    return tailOf(launchFiles(run, launch).log, LINES_SHOWN, mask).map(withoutEscapes);
  } catch (error) {
    const failure = expectedFailure(error);
    if (!failure) throw error;
    return [`(the log cannot be read: ${failure.message})`];
  }
}

/** The stage or service that a failure blames, and its last launch. */
export function culpritOf(
  reader: LedgerReader,
  run: RunStatus,
): { name: string; launch: number } | undefined {
  if (run.closed || run.failure?.kind !== 'stage') return undefined;
  // A message about a service or a crash comes with no failed stage.
  const name = pointedAt(run.failure.message) ?? run.stages.find(({ state }) => state === 'failed')?.name;
  const launch = name === undefined ? undefined : reader.lastLaunch(run.id, name);
  return name === undefined || launch === undefined ? undefined : { name, launch };
}
