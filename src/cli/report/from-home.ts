/** Gathers what a page shows of a home's runs. It needs no daemon, and changes nothing. */
import { stripVTControlCharacters } from 'node:util';
import { readFigureFile } from '../../audit/selections.js';
import { maskOf, type Mask } from '../../formats/masking.js';
import { liveStatus } from '../../ledger/lookup.js';
import type { EventStore } from '../../ledger/store.js';
import { entryExists, joinUntidied } from '../../platform/files/paths.js';
import { tailOf } from '../../platform/files/text.js';
import type { Home } from '../../platform/home.js';
import { launchFiles } from '../../platform/run-folder.js';
import { secretValues } from '../../platform/secrets.js';
import { Chronicle } from '../../projections/history/chronicle.js';
import { CURVE_LIMITS } from '../../projections/history/metrics/curves.js';
import { planOf } from '../../projections/run/rules.js';
import type { RunState } from '../../projections/run/state.js';
import type { RecipeView } from '../../recipes/recipe.js';
import { curvesByName } from '../../views/report/metric-lines.js';
import type { ReportedRun } from '../../views/report/reported-run.js';

const LOG_LINES = 40;

interface Source {
  readonly home: Home;
  readonly store: EventStore;
  /** The event as of which the runs' states stand. */
  readonly through: number;
  readonly views: ReadonlyMap<string | null, RecipeView | undefined>;
}

function logEnd(path: string, mask: Mask): string | undefined {
  return entryExists(path) ? stripVTControlCharacters(tailOf(path, LOG_LINES, mask).join('\n')) : undefined;
}

function labelOf(run: RunState, runs: readonly RunState[]): string {
  const isShared = runs.some((other) => other !== run && other.name === run.name);
  return isShared ? `${run.name} ${run.id.slice(0, 8)}` : run.name;
}

export function gatherRuns(
  { home, store, through, views }: Source,
  runs: readonly RunState[],
  withLogs: boolean,
): Omit<ReportedRun, 'verification'>[] {
  // Reading the events takes time, in which a run may end.
  const now = Date.now();
  const live = runs.map((run) => ({ run, status: liveStatus(home, run) }));
  return live.map(({ run, status }) => {
    const plan = planOf(run, store.blobs.json);
    const view = views.get(run.recipe);
    const chronicle = new Chronicle(plan, view?.resultKinds ?? [], CURVE_LIMITS.points / runs.length);
    for (const event of store.events({ run: run.id, through })) chronicle.see(event);
    chronicle.timeline.close({ lives: status.state !== 'interrupted', now });
    chronicle.spending.close(now, Math.round(status.budget.spent_seconds * 1000));
    const mask = maskOf(secretValues(home, run.id));
    const failed = chronicle.timeline.lastFailures();
    return {
      label: labelOf(run, runs),
      run,
      plan,
      status,
      chronicle,
      curves: curvesByName(chronicle.curves.curves()),
      logs: withLogs
        ? new Map(failed.map(({ launch }) => [launch, logEnd(launchFiles(run, launch).log, mask)]))
        : 'Logs were left out of this page.',
      view,
      readOutput: (path) => readFigureFile(joinUntidied(run.folder, path)),
    };
  });
}
