/** The end of the log that explains a failure. It is a file of its own so that `status` can load it on demand. */
import { expectedFailure } from '../../errors.js';
import { maskOf } from '../../formats/masking.js';
import { tailOf } from '../../platform/files/text.js';
import type { Home } from '../../platform/home.js';
import { launchFiles } from '../../platform/run-folder.js';
import { secretValues } from '../../platform/secrets.js';
import type { RunStatus } from '../../projections/status.js';
import { stripEscapes } from '../../views/screen.js';

const LINES_SHOWN = 10;

/** Returns the end of a launch's log, without secrets or colours. An unreadable log must not hide the failure. */
export function logTail(home: Home, run: RunStatus, launch: number): string[] {
  try {
    const mask = maskOf(secretValues(home, run.id));
    return tailOf(launchFiles(run, launch).log, LINES_SHOWN, mask).map(stripEscapes);
  } catch (error) {
    const failure = expectedFailure(error);
    if (!failure) throw error;
    return [`(the log cannot be read: ${failure.message})`];
  }
}
