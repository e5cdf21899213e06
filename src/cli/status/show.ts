/** Prompts and scripts call `status` often, and loading is most of its time, so it imports as little as it can. */
import { existsSync } from 'node:fs';
import { withReader, type LedgerReader, type Overview } from '../../client/ledger-reader.js';
import { TritiumError } from '../../errors.js';
import type { RunStatus } from '../../projections/status.js';
import { printableJson } from '../../views/format.js';
import { nextSteps } from '../../views/next-steps.js';
import { witnessLine } from '../../views/phrases.js';
import {
  canRedraw,
  heightOf,
  renderLine,
  screenOf,
  truncateLine,
  type Line,
  type Screen,
} from '../../views/screen.js';
import { paragraphs, runsView, runView, type RunDetails } from '../../views/status.js';
import { commandContext, runReference, shortFolder } from '../shared/command-context.js';
import type { JsonFlag } from '../shared/io.js';

/** Rows left for the typed command above the output, and the next prompt below it. */
const PROMPT_ROWS = 2;
/** A pipe has no height, but a list of all that a home has ever run would bury what matters. */
const PIPED_TABLE_ROWS = 40;
const WATCH_INTERVAL_MS = 1000;
const [CURSOR_HOME, ERASE_REST_OF_LINE, ERASE_BELOW] = ['\x1b[H', '\x1b[K', '\x1b[J'];

interface Flags extends JsonFlag {
  readonly watch?: boolean;
  readonly all?: boolean;
  readonly at?: number;
}

type Status = ReturnType<LedgerReader['status']> & Partial<Pick<Overview, 'omitted'>>;

function tableRows({ rows }: Screen): number {
  return rows === Infinity ? PIPED_TABLE_ROWS : rows;
}

/** Reads only the runs that the screen can show, unless every one is wanted. */
function readStatus(reader: LedgerReader, run: string | undefined, { at, all, json }: Flags): Status {
  if (run !== undefined || at !== undefined || all || json) return reader.status({ run, at });
  return reader.overview(Math.max(2, tableRows(screenOf(process.stdout))));
}

function checkLedger(reader: LedgerReader, at: number | undefined): void {
  if (existsSync(reader.home.anchor) && reader.head() === 0) {
    throw new TritiumError(
      'altered',
      `${reader.home.ledger} is missing or empty, though it has an anchor; put it back, or run \`tritium recover --reason TEXT\``,
    );
  }
  if (at !== undefined && at > reader.head()) {
    throw new TritiumError(
      'input',
      `--at ${at} is past the ledger's end; its newest event is ${reader.head()}`,
    );
  }
}

/** Gathers what the screen shows besides the run's status. A past state has no forecast and no next steps. */
async function runDetails(reader: LedgerReader, run: RunStatus, isPast: boolean): Promise<RunDetails> {
  const folder = shortFolder(run.folder);
  if (isPast) return { run, folder, forecast: null, log: [], steps: [] };
  const [failed, forecast] = [reader.failedLaunch(run), reader.forecastOf(run)];
  const log = failed
    ? (await import('../shared/failure-log.js')).logTail(reader.home, run, failed.launch)
    : [];
  const movedOn = await reader.movedOnPathsOf(run);
  const findings = { blamed: failed?.name, forecast, hasMovedOn: movedOn.length > 0 };
  const steps = nextSteps(run, commandContext(reader, run), findings);
  return { run, folder, forecast, log, steps, movedOn, displaced: await reader.displacedOutputsOf(run) };
}

async function layOut(reader: LedgerReader, status: Status, screen: Screen, isPast = false): Promise<Line[]> {
  const { runs, omitted, witnesses = [] } = status;
  const footer = witnesses.map((witness) => [witnessLine(witness)]);
  const footerRows = footer.length > 0 ? heightOf(footer, screen.columns) + 1 : 0;
  const body = { ...screen, rows: screen.rows - footerRows };
  const [only, other] = runs;
  if (only && !other) return paragraphs(runView(await runDetails(reader, only, isPast), body), footer);
  const lookups = {
    folder: ({ folder }: RunStatus) => shortFolder(folder),
    reference: (run: RunStatus) => runReference(reader, run),
    forecast: (run: RunStatus) => (isPast ? null : reader.forecastOf(run)),
  };
  const table = omitted ? { ...body, rows: tableRows(body) } : body;
  return paragraphs(runsView(runs, lookups, table, omitted), footer);
}

function asText(lines: readonly Line[], colour: boolean, ending = ''): string {
  return lines.map((line) => `${renderLine(line, colour)}${ending}\n`).join('');
}

/** Displaced outputs and the working tree take time to look at, so that is done only when one run is shown. */
async function withDetails(reader: LedgerReader, status: Status, isPast = false): Promise<object> {
  const [only, other] = status.runs;
  const displaced = only && !other && !isPast ? await reader.displacedOutputsOf(only) : [];
  const movedOn = only && !other && !isPast ? await reader.movedOnPathsOf(only) : [];
  const runs = status.runs.map((run) => ({
    ...run,
    forecast: isPast ? null : reader.forecastOf(run),
    ...(displaced.length > 0 && { displaced }),
    ...(movedOn.length > 0 && { moved_on: movedOn }),
  }));
  return { ...status, runs };
}

/** Each frame overwrites the previous one, so nothing flickers and a kill leaves no terminal mode behind. */
async function frame(reader: LedgerReader, status: Status, isLast: boolean): Promise<string> {
  const { columns, rows, colour } = screenOf(process.stdout);
  // Erasing from the last column would also erase the character in it.
  const screen = { columns: columns - 1, rows: rows - 1, colour };
  const all = await layOut(reader, status, screen);
  const shown = isLast ? all : all.slice(0, screen.rows).map((line) => truncateLine(line, screen.columns));
  return CURSOR_HOME + asText(shown, colour, ERASE_REST_OF_LINE) + ERASE_BELOW;
}

/** Redraws a terminal, or else prints each change, until nothing is running. */
async function watchStatus(reader: LedgerReader, run: string | undefined, json = false): Promise<void> {
  const redraws = canRedraw(process.stdout) && !json;
  const render = async (status: Status, isLast: boolean): Promise<string> => {
    if (redraws) return frame(reader, status, isLast);
    if (json) return `${printableJson(await withDetails(reader, status))}\n`;
    return `${asText(await layOut(reader, status, screenOf(process.stdout)), false)}\n`;
  };
  for (let shown = ''; ; await new Promise((resolve) => setTimeout(resolve, WATCH_INTERVAL_MS))) {
    const status = readStatus(reader, run, { json });
    const isLast = !status.runs.some(({ state }) => state === 'running' || state === 'queued');
    const text = await render(status, isLast);
    // Scroll the screen's previous contents away, so that the first frame does not erase them.
    const room = redraws && shown === '' ? '\n'.repeat(screenOf(process.stdout).rows - 1) : '';
    if (redraws || text !== shown) process.stdout.write(room + (shown = text));
    if (isLast) return;
  }
}

export function showStatus(run: string | undefined, { at, watch, all, json }: Flags): Promise<void> {
  return withReader(async (reader) => {
    checkLedger(reader, at);
    if (watch) return watchStatus(reader, run, json);
    const [status, isPast] = [readStatus(reader, run, { at, all, json }), at !== undefined];
    const { columns, rows, colour } = screenOf(process.stdout);
    const size = all ? { columns: Infinity, rows: Infinity } : { columns, rows: rows - PROMPT_ROWS };
    process.stdout.write(
      json
        ? `${printableJson(await withDetails(reader, status, isPast), 2)}\n`
        : asText(await layOut(reader, status, { ...size, colour }, isPast), colour),
    );
  });
}
