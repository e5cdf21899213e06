/** Gathers what `status` shows beyond the ledger's own account, and lays it out. */
import type { LedgerReader } from '../client/ledger-reader.js';
import type { RunStatus } from '../projections/status.js';
import { nextSteps } from '../views/next-steps.js';
import { runsView } from '../views/runs.js';
import { heightOf, type Line, type Screen } from '../views/screen.js';
import { paragraphs, runView, type RunPicture } from '../views/status.js';
import { witnessLine } from '../views/witnesses.js';
import { culpritOf, endOfLog } from './shared/failure-log.js';
import { referenceTo, shortFolder, wordingFor } from './shared/wording.js';

/** The past has no forecast and no next step. */
function pictureOf(reader: LedgerReader, run: RunStatus, isPast: boolean): RunPicture {
  const folder = shortFolder(run.folder);
  if (isPast) return { run, folder, forecast: null, log: [], steps: [] };
  const [culprit, forecast] = [culpritOf(reader, run), reader.forecastOf(run)];
  return {
    run,
    folder,
    forecast,
    log: culprit ? endOfLog(reader.home, run, culprit.launch) : [],
    steps: nextSteps(run, wordingFor(reader, run), { blamed: culprit?.name, forecast }),
  };
}

export function statusLines(
  reader: LedgerReader,
  { runs, witnesses = [] }: ReturnType<LedgerReader['status']>,
  screen: Screen,
  isPast = false,
): Line[] {
  const footer = witnesses.map((witness) => [witnessLine(witness)]);
  const rest = {
    ...screen,
    rows: screen.rows - (footer.length > 0 ? heightOf(footer, screen.columns) + 1 : 0),
  };
  const [only, other] = runs;
  if (only && !other) return paragraphs(runView(pictureOf(reader, only, isPast), rest), footer);
  const lookups = {
    folder: ({ folder }: RunStatus) => shortFolder(folder),
    reference: (run: RunStatus) => referenceTo(reader, run),
    forecast: (run: RunStatus) => (isPast ? null : reader.forecastOf(run)),
  };
  return paragraphs(runsView(runs, lookups, rest), footer);
}
