/** What replays from a home and from a bundle share: choosing the work, their folders, and their verdicts. */
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Comparison, RecordedRun, Reexecution } from '../../audit/replay/reexecution.js';
import { stageReexecutions } from '../../audit/replay/stages.js';
import { EXIT_STATUS, TritiumError, type Failure } from '../../errors.js';
import { pathIdentity } from '../../platform/files/paths.js';
import { isFolder } from '../../platform/run-folder.js';
import { briefMessage } from '../../projections/run/log-pointer.js';
import { findRecipe } from '../../recipes/index.js';
import { counted, joinLines, printable } from '../../views/format.js';
import { printResult, type JsonFlag } from '../shared/io.js';

export interface ReplayFlags extends JsonFlag {
  readonly from?: number;
  readonly to?: number;
  readonly stage?: string;
  readonly scratch?: string;
}

export interface Replay extends Comparison {
  readonly what: string;
  readonly verdict: 'reproduced' | 'differs' | 'not established';
  /** Where the replay's outputs were kept, if they differ. */
  readonly folder: string | null;
}

export async function planReplays(original: RecordedRun, flags: ReplayFlags): Promise<Reexecution[]> {
  const recipe = findRecipe(original.run.recipe);
  if (recipe?.replaySteps ? flags.stage !== undefined : (flags.from ?? flags.to) !== undefined) {
    throw new TritiumError(
      'input',
      "--from and --to choose a recipe's training steps, and --stage a plan's stage; leave it out",
    );
  }
  return recipe?.replaySteps?.(original, flags) ?? stageReexecutions(original, flags.stage);
}

export function couldNotRun({ what }: Reexecution, failure: Failure): TritiumError {
  return new TritiumError('unestablished', `${what} could not be run again here: ${briefMessage(failure)}`);
}

export function judge({ what }: Reexecution, comparison: Comparison, folder: string): Replay {
  if (comparison.differences.length === 0)
    return { what, verdict: 'reproduced', ...comparison, folder: null };
  const verdict = comparison.other_conditions === null ? 'differs' : 'not established';
  return { what, verdict, ...comparison, folder };
}

export function removeFolder(path: string): void {
  rmSync(path, { recursive: true, force: true, maxRetries: 3 });
}

/** Gives `use` a scratch folder, a temporary home, and a list to fill. The scratch folder stays if a replay differs. */
export async function withScratch(
  flags: ReplayFlags,
  use: (scratch: string, home: string, replays: Replay[]) => Promise<void>,
): Promise<Replay[]> {
  const parent = pathIdentity(flags.scratch ?? tmpdir());
  if (!isFolder(parent))
    throw new TritiumError('input', `--scratch ${parent} is not a folder; create it first`);
  const scratch = mkdtempSync(join(parent, 'tritium-replay-'));
  // The scratch folder may be on a cluster's NFS, where a ledger is unsafe.
  const home = mkdtempSync(join(tmpdir(), 'tritium-replay-home-'));
  const replays: Replay[] = [];
  try {
    await use(scratch, home, replays);
    return replays;
  } finally {
    // The temporary daemon exits once its home is deleted.
    removeFolder(home);
    if (replays.every(({ folder }) => folder === null)) removeFolder(scratch);
  }
}

function describe({ what, verdict, compared, differences, other_conditions, folder }: Replay): string[] {
  if (verdict === 'reproduced')
    return [`${what}: reproduced (${counted(compared, 'comparison')}, no difference)`];
  const caveat = other_conditions === null ? '' : `, since ${other_conditions}`;
  return [
    `${what}: ${verdict}${caveat}`,
    ...differences.map((line) => `  ${line}`),
    `  Its outputs are in ${String(folder)}`,
  ];
}

/** Prints the verdicts, and sets the exit status by the worst. */
export function printReplays(flags: JsonFlag, run: string, replays: readonly Replay[]): void {
  const worst =
    replays.find(({ verdict }) => verdict === 'differs') ?? replays.find(({ folder }) => folder !== null);
  printResult(flags, { ok: !worst, run, replays }, () => joinLines(replays.flatMap(describe)));
  if (!worst) return;
  process.exitCode = EXIT_STATUS[worst.verdict === 'differs' ? 'altered' : 'unestablished'];
  if (!process.stdout.isTTY)
    process.stderr.write(`tritium: ${printable(describe(worst).slice(0, 2).join(':'))}\n`);
}
