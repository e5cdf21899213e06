import { mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Command } from 'commander';
import { withHeads } from '../../../audit/heads.js';
import {
  stageReexecutions,
  type Comparison,
  type OriginalRun,
  type Reexecution,
} from '../../../audit/reexecution.js';
import { chosenRuns } from '../../../audit/run/verify.js';
import { Client } from '../../../client/client.js';
import { withReader } from '../../../client/ledger-reader.js';
import { EXIT_STATUS, TritiumError } from '../../../errors.js';
import { FileLocator } from '../../../evidence/locator.js';
import { pathIdentity } from '../../../platform/files/paths.js';
import { Home } from '../../../platform/home.js';
import { isFolder } from '../../../platform/run-folder.js';
import { briefMessage } from '../../../projections/run/log-pointer.js';
import { planOf } from '../../../projections/run/rules.js';
import { findRecipe } from '../../../recipes/index.js';
import { ContentStore } from '../../../store/content-store.js';
import { counted, printable } from '../../../views/format.js';
import { driveRun, RunStopped } from '../../shared/drive-run.js';
import { printResult, RUN, wholeNumber, type JsonFlag } from '../../shared/io.js';

interface Flags extends JsonFlag {
  readonly from?: number;
  readonly to?: number;
  readonly stage?: string;
  readonly dir?: string;
  readonly scratch?: string;
}

interface Replay extends Comparison {
  readonly what: string;
  readonly verdict: 'reproduced' | 'differs' | 'not established';
  /** Where the replay's outputs were kept, if they differ. */
  readonly folder: string | null;
}

async function planReplays(original: OriginalRun, flags: Flags): Promise<Reexecution[]> {
  const recipe = findRecipe(original.run.recipe);
  if (recipe?.replaySteps ? flags.stage !== undefined : (flags.from ?? flags.to) !== undefined) {
    throw new TritiumError(
      'input',
      "--from and --to choose a recipe's training steps, and --stage a plan's stage; leave it out",
    );
  }
  return recipe?.replaySteps?.(original, flags) ?? stageReexecutions(original, flags.stage);
}

/** Runs the work in a temporary home, so that an audit adds nothing to the ledger being audited. */
async function reexecute(work: Reexecution, home: string, scratch: string): Promise<Replay> {
  mkdirSync(scratch);
  const submission = await work.prepare(scratch);
  const { id } = await driveRun(submission, {}, new Client({ home, anchors: join(home, 'anchors') })).catch(
    (error: unknown) => {
      if (error instanceof RunStopped && error.kind === 'stopped')
        throw new TritiumError('stopped', 'the replay was stopped');
      if (!(error instanceof TritiumError) || error.kind === 'storage') throw error;
      const cause = briefMessage(error);
      throw new TritiumError('unestablished', `${work.what} could not be run again here: ${cause}`);
    },
  );
  const comparison = await withReader((reader) => work.compare(reader, id, submission.folder), home);
  if (comparison.differences.length === 0) {
    rmSync(scratch, { recursive: true });
    return { what: work.what, verdict: 'reproduced', ...comparison, folder: null };
  }
  const verdict = comparison.other_conditions === null ? 'differs' : 'not established';
  return { what: work.what, verdict, ...comparison, folder: submission.folder };
}

function describe({ what, verdict, compared, differences, other_conditions, folder }: Replay): string[] {
  if (verdict === 'reproduced') return [`${what}: reproduced, in all of ${counted(compared, 'comparison')}`];
  const caveat = other_conditions === null ? '' : `, since ${other_conditions}`;
  return [
    `${what}: ${verdict}${caveat}`,
    ...differences.map((line) => `  ${line}`),
    `  Its outputs are in ${String(folder)}`,
  ];
}

async function replayAll(original: OriginalRun, flags: Flags): Promise<Replay[]> {
  const planned = await planReplays(original, flags);
  const parent = pathIdentity(flags.scratch ?? tmpdir());
  if (!isFolder(parent))
    throw new TritiumError('input', `--scratch ${parent} is not a folder; create it first`);
  const root = mkdtempSync(join(parent, 'tritium-replay-'));
  // The scratch folder may be on a cluster's NFS, where a ledger is unsafe.
  const home = mkdtempSync(join(tmpdir(), 'tritium-replay-home-'));
  const replays: Replay[] = [];
  try {
    for (const work of planned) replays.push(await reexecute(work, home, join(root, String(replays.length))));
    return replays;
  } finally {
    // The temporary daemon exits once its home is deleted.
    const unneeded = replays.some(({ folder }) => folder !== null) ? [home] : [home, root];
    for (const path of unneeded) rmSync(path, { recursive: true, force: true, maxRetries: 3 });
  }
}

function replay(reference: string, flags: Flags): Promise<void> {
  const home = new Home();
  return withHeads(home, async ({ store, replayed }) => {
    for (const run of chosenRuns(replayed.state, { run: reference, dir: flags.dir })) {
      const locator = FileLocator.of(
        { state: replayed.state, store, contents: new ContentStore(home.store) },
        run,
      );
      const replays = await replayAll({ store, run, plan: planOf(run, store.blobs.json), locator }, flags);
      const worst =
        replays.find(({ verdict }) => verdict === 'differs') ?? replays.find(({ folder }) => folder !== null);
      printResult(flags, { ok: !worst, run: run.id, replays }, () => replays.flatMap(describe));
      if (!worst) return;
      process.exitCode = EXIT_STATUS[worst.verdict === 'differs' ? 'altered' : 'unestablished'];
      if (!process.stdout.isTTY)
        process.stderr.write(`tritium: ${printable(describe(worst).slice(0, 2).join(':'))}\n`);
    }
  });
}

export const examples = [
  'audit replay my-model --from 0  # all training steps',
  'audit replay tune --stage prepare',
];

export function define(command: Command): void {
  command
    .argument('<run>', RUN)
    .option('--stage <stage>', 'the stage to repeat; by default, every stage marked deterministic')
    .option(
      '--from <step>',
      "start at this checkpoint's step, or 0; by default the checkpoint before --to",
      wholeNumber,
    )
    .option('--to <step>', "end at this checkpoint's step; by default the newest checkpoint", wholeNumber)
    .option('--dir <dir>', "where the run's folder is now")
    .option('--scratch <dir>', 'where to work; by default the temporary folder')
    .action(replay);
}
