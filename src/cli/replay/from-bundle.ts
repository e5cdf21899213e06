/** `audit replay BUNDLE`: verifies it, shows its commands, and runs them in a jail once the auditor agrees. */
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import type { BundleFile } from '../../audit/bundle/file.js';
import { verifyBundle } from '../../audit/bundle/verify.js';
import type { Verification } from '../../audit/findings.js';
import { BundledReplay, recordedIn } from '../../audit/replay/bundled.js';
import { findEarlierWork, type EarlierWork } from '../../audit/replay/earlier-stages.js';
import { findToolset, type Mount } from '../../audit/replay/jail.js';
import type { RecordedRun, Reexecution } from '../../audit/replay/reexecution.js';
import { Supply } from '../../audit/replay/supply.js';
import type { TrustOptions } from '../../audit/trust.js';
import { withReader } from '../../client/ledger-reader.js';
import { TritiumError } from '../../errors.js';
import type { FileDigest } from '../../events/values.js';
import { findRun } from '../../ledger/lookup.js';
import { displayPath } from '../../platform/files/names.js';
import { namesText } from '../../projections/history/enforcement.js';
import type { LedgerState, RunState } from '../../projections/run/state.js';
import { printable } from '../../views/format.js';
import { replayPreview } from '../../views/replay-preview.js';
import { printVerdict } from '../commands/verify.js';
import { confirm } from '../shared/confirm.js';
import {
  couldNotRun,
  judge,
  planReplays,
  printReplays,
  removeFolder,
  withScratch,
  type Replay,
  type ReplayFlags,
} from './replays.js';

const MAX_FILES_NAMED = 10;

export interface BundleFlags extends ReplayFlags, TrustOptions {
  readonly run?: string;
  readonly data?: readonly string[];
  readonly mount?: readonly Mount[];
  readonly yes?: boolean;
}

function chosenRun(file: BundleFile, state: LedgerState, { run, stage }: BundleFlags): RunState {
  const reference = run ?? file.header.run;
  if (reference === null)
    throw new TritiumError('input', `${file.path} holds a whole ledger; say with --run which run to replay`);
  const chosen = findRun(state, reference);
  const hasStage = ({ stages }: RunState): boolean =>
    [...stages.keys()].some((name) => name === stage || name.startsWith(`${String(stage)}[`));
  const other = stage === undefined || hasStage(chosen) ? undefined : [...state.runs.values()].find(hasStage);
  if (!other) return chosen;
  throw new TritiumError(
    'input',
    `${String(stage)} is a stage of run ${other.name}, and not of ${chosen.name}; give --run ${other.id}`,
  );
}

async function reexecute(
  replay: BundledReplay,
  work: Reexecution,
  root: string,
  home: string,
): Promise<Replay> {
  mkdirSync(home, { mode: 0o700 });
  const folder = await replay.run(work, root, home, (text) => process.stderr.write(printable(text)));
  return withReader(async (reader) => {
    const [status] = reader.status().runs;
    if (status?.state !== 'completed')
      throw couldNotRun(work, status?.failure ?? { kind: 'stage', message: 'see the lines above' });
    return judge(work, await work.compare(reader, status.id, folder), folder);
  }, home);
}

function filesText(files: readonly FileDigest[]): string {
  const names = files.map(({ path, digest }) => `${displayPath(path)} (${digest})`);
  return namesText([...new Set(names)], MAX_FILES_NAMED);
}

/** Throws unless the earlier stages make all that is `required`. */
function requireFiles(
  required: readonly FileDigest[],
  { stages, lacking }: EarlierWork,
  data: readonly string[],
): void {
  const made = new Set(stages.flatMap(({ makes }) => makes.map(({ digest }) => digest)));
  const missing = required.filter(({ digest }) => !made.has(digest));
  if (missing.length === 0) return;
  const searched = data.length > 0 ? ', and nothing in --data has their digests' : '';
  const remade =
    lacking.length > 0 ? `\nEarlier runs' stages can make such files again, given ${filesText(lacking)}` : '';
  throw new TritiumError(
    'unestablished',
    `the replay needs files that are not in the bundle${searched}: ${filesText(missing)}; name a file or folder that holds them with --data, or ask for an export that includes them${remade}`,
  );
}

async function replayVerified(
  file: BundleFile,
  state: LedgerState,
  found: Verification,
  flags: BundleFlags,
): Promise<void> {
  const run = chosenRun(file, state, flags);
  const recorded = recordedIn(file, run);
  const planned = await planReplays(recorded, flags);
  const [toolset, supply] = [findToolset(run.recipe !== null), new Supply(file)];
  const { mount: mounts = [], data = [] } = flags;
  const replayOf = (each: RecordedRun): BundledReplay => new BundledReplay(each, supply, toolset, mounts);
  const lacking = await replayOf(recorded).lackingFiles(planned, data);
  const required = lacking.filter(({ isOptional }) => !isOptional);
  const others = (): RecordedRun[] =>
    [...state.runs.values()].filter((each) => each !== run).map((each) => recordedIn(file, each));
  const earlier = await findEarlierWork(required, others, supply, data);
  requireFiles(required, earlier, data);
  const parts = [...earlier.stages, ...planned.map((work) => ({ recorded, work }))];
  const absent = lacking.filter(({ isOptional }) => isOptional);
  const shown = [...toolset.folders, ...mounts.map(({ source }) => source)];
  process.stderr.write(`${replayPreview({ run, parts, absent, shown, isPinned: found.key_pinned })}\n`);
  if (!flags.yes && !process.stdin.isTTY)
    throw new TritiumError('stopped', 'nothing was run; to run the commands above, repeat with --yes');
  if (!flags.yes) await confirm('Run them?', 'nothing was run');

  const replays = await withScratch(flags, async (scratch, homes, done) => {
    for (const [index, { recorded: owner, work }] of parts.entries()) {
      const replay = replayOf(owner);
      // An earlier part did not reproduce what this one reads, and its verdict says so.
      if (!replay.canRun(work) && done.some(({ folder }) => folder !== null)) continue;
      const root = join(scratch, String(index));
      const result = await reexecute(replay, work, root, join(homes, String(index)));
      done.push(result);
      if (result.folder === null && !replay.supplyFrom(work, root)) removeFolder(root);
    }
  });
  printReplays(flags, run.id, replays);
}

export async function replayFromBundle(path: string, flags: BundleFlags): Promise<void> {
  const { key, anchor, policy } = flags;
  // `verifyBundle` would take a failure of the replay for a fault of the bundle.
  let replayed = Promise.resolve();
  const found = await verifyBundle(path, { key, anchor, policy }, (file, state, verdict) => {
    replayed = replayVerified(file, state, verdict, flags);
    return replayed.catch(() => undefined);
  });
  if (!found.ok) printVerdict(flags, found);
  await replayed;
}
