/** `audit replay BUNDLE`: verifies it, shows its commands, and runs them in a jail once the auditor agrees. */
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import type { BundleFile } from '../../audit/bundle/file.js';
import { verifyBundle } from '../../audit/bundle/verify.js';
import type { Verification } from '../../audit/findings.js';
import { BundledReplay, recordedIn } from '../../audit/replay/bundled.js';
import { findToolset, type Mount } from '../../audit/replay/jail.js';
import type { Reexecution } from '../../audit/replay/reexecution.js';
import { Supply } from '../../audit/replay/supply.js';
import type { TrustOptions } from '../../audit/trust.js';
import { withReader } from '../../client/ledger-reader.js';
import { TritiumError } from '../../errors.js';
import { findRun } from '../../ledger/lookup.js';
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

export interface BundleFlags extends ReplayFlags, TrustOptions {
  readonly run?: string;
  readonly data?: readonly string[];
  readonly mount?: readonly Mount[];
  readonly yes?: boolean;
}

function chosenRun(file: BundleFile, state: LedgerState, { run }: BundleFlags): RunState {
  const reference = run ?? file.header.run;
  if (reference !== null) return findRun(state, reference);
  throw new TritiumError('input', `${file.path} holds a whole ledger; say with --run which run to replay`);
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

async function replayVerified(
  file: BundleFile,
  run: RunState,
  found: Verification,
  flags: BundleFlags,
): Promise<void> {
  const recorded = recordedIn(file, run);
  const planned = await planReplays(recorded, flags);
  const [toolset, mounts] = [findToolset(run.recipe !== null), flags.mount ?? []];
  const replay = new BundledReplay(recorded, new Supply(file), toolset, mounts);
  const absent = await replay.findFiles(planned, flags.data ?? []);
  const shown = [...toolset.folders, ...mounts.map(({ source }) => source)];
  process.stderr.write(
    `${replayPreview({ ...recorded, planned, absent, shown, isPinned: found.key_pinned })}\n`,
  );
  if (!flags.yes && !process.stdin.isTTY)
    throw new TritiumError('stopped', 'nothing was run; to run the commands above, repeat with --yes');
  if (!flags.yes) await confirm('Run them?', 'nothing was run');

  const replays = await withScratch(flags, async (scratch, homes, done) => {
    for (const [index, work] of planned.entries()) {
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
    replayed = replayVerified(file, chosenRun(file, state, flags), verdict, flags);
    return replayed.catch(() => undefined);
  });
  if (!found.ok) printVerdict(flags, found);
  await replayed;
}
