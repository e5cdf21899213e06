/** `status --watch`. It ends once nothing is running. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { LedgerReader } from '../client/ledger-reader.js';
import { canRedraw, cut, rendered, screenOf, type Line, type Screen } from '../views/screen.js';

const EVERY_MS = 1000;
const [HOME, ERASE_REST_OF_LINE, ERASE_BELOW] = ['\x1b[H', '\x1b[K', '\x1b[J'];

type Result = ReturnType<LedgerReader['status']>;

export interface Watched {
  readonly read: () => Result;
  /** With --json each change is one line. */
  readonly json: ((result: Result) => string) | undefined;
  readonly lines: (result: Result, screen: Screen) => Line[];
}

/** Each frame overwrites the last, so nothing flickers, and no mode is set that a kill could leave behind. */
function frame(result: Result, { lines }: Watched, isLast: boolean): string {
  const whole = screenOf(process.stdout);
  // Erasing from the last column would take its character too.
  const screen = { ...whole, columns: whole.columns - 1, rows: whole.rows - 1 };
  const all = lines(result, screen);
  const shown = isLast ? all : all.slice(0, screen.rows).map((line) => cut(line, screen.columns));
  return (
    HOME +
    shown.map((line) => `${rendered(line, screen.colour)}${ERASE_REST_OF_LINE}\n`).join('') +
    ERASE_BELOW
  );
}

function plainText(result: Result, { json, lines }: Watched): string {
  if (json) return `${json(result)}\n`;
  return `${lines(result, screenOf(process.stdout))
    .map((line) => `${rendered(line, false)}\n`)
    .join('')}\n`;
}

export async function watchStatus(watched: Watched): Promise<void> {
  const redraws = canRedraw(process.stdout) && !watched.json;
  for (let shown = ''; ; await sleep(EVERY_MS)) {
    const result = watched.read();
    const isLast = !result.runs.some(({ state }) => state === 'running' || state === 'queued');
    const text = redraws ? frame(result, watched, isLast) : plainText(result, watched);
    // What was on the screen scrolls away, and is not erased.
    const room = redraws && shown === '' ? '\n'.repeat(screenOf(process.stdout).rows - 1) : '';
    if (redraws || text !== shown) process.stdout.write(room + (shown = text));
    if (isLast) return;
  }
}
