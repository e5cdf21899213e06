/** What `status` would say of a run: its forecast, its problems, and what to type next. */
import { shellPath } from '../../formats/shell.js';
import type { RunState } from '../../projections/run/state.js';
import type { RunStatus } from '../../projections/status.js';
import { nextSteps } from '../../views/next-steps.js';
import { forecastText } from '../../views/phrases.js';
import { runNotes } from '../../views/status.js';
import type { ChangedOutput, ForecastNote, Note, RunHead } from '../api.js';
import type { Context } from '../context.js';

const PLAIN_NAME = /^\w[\w.-]{0,23}$/;
const STOPPED_SHORT: readonly string[] = ['paused', 'failed', 'exhausted'];

export function forecastNote({ ledger }: Context, status: RunStatus): ForecastNote | null {
  const forecast = ledger.forecastOf(status);
  return forecast && { ...forecast, text: forecastText(status, forecast).text };
}

/** The next steps depend on the working tree only for a run that has stopped short of its end. */
export async function movedOnPaths({ ledger, movedOn }: Context, run: RunState): Promise<string[]> {
  const status = ledger.statusOf(run.id);
  if (!STOPPED_SHORT.includes(status.state)) return [];
  return movedOn.get(`${run.id} ${run.events}`, () => ledger.movedOnPathsOf(status));
}

function changeNotes(changed: readonly ChangedOutput[]): Note[] {
  const worst = changed.find(({ altered }) => altered) ?? changed[0];
  if (!worst) return [];
  const more = changed.length > 1 ? ` (and ${changed.length - 1} more)` : '';
  return [{ text: worst.text + more, tone: worst.altered ? 'bad' : 'warning' }];
}

/** The commands name runs and paths so that they work in any folder. */
export function adviceFor(
  context: Context,
  run: RunState,
  status: RunStatus,
  movedOn: readonly string[],
  changed: readonly ChangedOutput[] = [],
): Pick<RunHead, 'forecast' | 'notes' | 'steps'> {
  const { ledger, verifications } = context;
  const isShared =
    ledger.state.runs.findNewest([['name', run.name]], ({ id }) => id !== run.id) !== undefined;
  const reference = PLAIN_NAME.test(run.name) && !isShared ? run.name : run.id;
  const forecast = forecastNote(context, status);
  const steps = nextSteps(
    status,
    { reference, pathArgument: shellPath, plan: ledger.planOf(run.id) },
    { blamed: ledger.failedLaunch(status)?.name, forecast, hasMovedOn: movedOn.length > 0 },
  );
  const problem = verifications.problemOf(run);
  const check = { command: `tritium verify --run ${reference}`, purpose: 'find what changed' };
  const isAltered = problem !== undefined || status.altered.length > 0 || changed.length > 0;
  return {
    forecast,
    notes: [
      ...(problem === undefined ? changeNotes(changed) : [{ text: problem, tone: 'bad' as const }]),
      ...runNotes(status, movedOn),
    ],
    steps: isAltered ? [check, ...steps.filter(({ command }) => command !== check.command)] : steps,
  };
}
