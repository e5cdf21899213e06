/** `audit replay RUN`. The work runs under a temporary home, so that an audit adds nothing to the ledger being audited. */
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { withHeads } from '../../audit/heads.js';
import { prepareFromHome, requireIntact, type OriginalRun } from '../../audit/replay/from-home.js';
import type { Reexecution } from '../../audit/replay/reexecution.js';
import { chosenRuns } from '../../audit/run/verify.js';
import { Client } from '../../client/client.js';
import { withReader } from '../../client/ledger-reader.js';
import { TritiumError } from '../../errors.js';
import { FileLocator } from '../../evidence/locator.js';
import { Home } from '../../platform/home.js';
import { sealedOutputs } from '../../projections/run/evidence.js';
import { planOf } from '../../projections/run/rules.js';
import { ContentStore } from '../../store/content-store.js';
import { driveRun, RunStopped } from '../shared/drive-run.js';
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

async function reexecute(
  original: OriginalRun,
  work: Reexecution,
  home: string,
  root: string,
): Promise<Replay> {
  mkdirSync(root);
  const submission = await prepareFromHome(original, work, root);
  const { id } = await driveRun(submission, {}, new Client({ home, anchors: join(home, 'anchors') })).catch(
    (error: unknown) => {
      if (error instanceof RunStopped && error.kind === 'stopped')
        throw new TritiumError('stopped', 'the replay was stopped');
      throw error instanceof TritiumError && error.kind !== 'storage' ? couldNotRun(work, error) : error;
    },
  );
  const comparison = await withReader((reader) => work.compare(reader, id, submission.folder), home);
  if (comparison.differences.length === 0) removeFolder(root);
  return judge(work, comparison, submission.folder);
}

export function replayFromHome(
  reference: string,
  flags: ReplayFlags & { readonly dir?: string },
): Promise<void> {
  const home = new Home();
  return withHeads(home, async ({ store, replayed: { state } }) => {
    for (const run of chosenRuns(state, { run: reference, dir: flags.dir })) {
      const locator = FileLocator.of({ state, store, contents: new ContentStore(home.store) }, run);
      const original = { store, run, plan: planOf(run, store.blobs.json), locator };
      const planned = await planReplays(original, flags);
      // Such work reads the run's files where they lie.
      if (planned.some(({ remakesOutputs }) => !remakesOutputs))
        await requireIntact(original, { input: [...run.inputs.values()], output: sealedOutputs(run) });
      const replays = await withScratch(flags, async (scratch, temporaryHome, done) => {
        for (const work of planned)
          done.push(await reexecute(original, work, temporaryHome, join(scratch, String(done.length))));
      });
      printReplays(flags, run.id, replays);
    }
  });
}
