/** Completes what a page shows of a run with what only its folder has. */
import { readMetricFile } from '../../audit/run/selections.js';
import { expectedFailure } from '../../errors.js';
import type { Displacements } from '../../evidence/displacement.js';
import { maskOf, type Mask } from '../../formats/masking.js';
import { withLaunchLog } from '../../platform/files/launch-log.js';
import { joinUnnormalised } from '../../platform/files/paths.js';
import { tailOf } from '../../platform/files/text.js';
import type { Home } from '../../platform/home.js';
import { secretValues } from '../../platform/secrets.js';
import type { RunState } from '../../projections/run/state.js';
import { stripEscapes } from '../screen.js';
import type { ReportedRun } from './parts.js';

const LOG_LINES = 40;

interface Surroundings {
  readonly home: Home;
  readonly displacements: Displacements;
  /** The time at which open spans end. */
  readonly now: number;
  readonly withLogs: boolean;
}

function logEnd(run: RunState, launch: number, mask: Mask): string | undefined {
  try {
    return withLaunchLog(run, launch, (path) => stripEscapes(tailOf(path, LOG_LINES, mask).join('\n')));
  } catch (error) {
    const failure = expectedFailure(error);
    if (!failure) throw error;
    return `(the log cannot be read: ${failure.message})`;
  }
}

export function uniqueLabel(run: RunState, runs: readonly RunState[]): string {
  const isShared = runs.some((other) => other !== run && other.name === run.name);
  return isShared ? `${run.name} ${run.id.slice(0, 8)}` : run.name;
}

export function gatherRun(
  known: Omit<ReportedRun, 'verification' | 'logs' | 'readOutput'>,
  { home, displacements, now, withLogs }: Surroundings,
): Omit<ReportedRun, 'verification'> {
  const { run, status } = known;
  const history = known.history.closed(status, now);
  const displacement = displacements.of(run);
  const mask = maskOf(secretValues(home, run.id));
  const failed = history.timeline.lastFailures();
  return {
    ...known,
    history,
    logs: withLogs
      ? new Map(failed.map(({ launch }) => [launch, logEnd(run, launch, mask)]))
      : 'Logs were left out of this page.',
    readOutput: (path) => readMetricFile(displacement?.locate(path) ?? joinUnnormalised(run.folder, path)),
  };
}
