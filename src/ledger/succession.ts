/** The explicit way on from a lost or damaged ledger: a successor that says what it replaces. */
import { renameSync } from 'node:fs';
import { basename, join } from 'node:path';
import { TritiumError } from '../events/errors.js';
import type { Now } from '../events/values.js';
import type { Clock } from '../platform/clock.js';
import { makeFolder, syncPath, writeDurably } from '../platform/durable-files.js';
import type { Home } from '../platform/home.js';
import { entryExists } from '../platform/paths.js';
import { folderAnchorPath } from '../platform/run-folder.js';
import { closedMarks } from '../projections/budget.js';
import { keyAt } from '../projections/keys.js';
import { readAnchor, type AnchorFile } from './anchors.js';
import { Blobs } from './blobs.js';
import { loadSigner } from './keys.js';
import { Ledger, replayAnchored, type Entry } from './ledger.js';
import { withStore } from './reader.js';
import { beginning, replay } from './replay.js';
import { recordedConflict } from './witness-records.js';

type Supersession = Entry & { type: 'anchor.superseded' };

/** One event for each run in the anchors, with its highest spend and its open launches charged as unclosed. */
export function supersede(
  files: readonly AnchorFile[],
  reason: string,
  blobs: Blobs,
  now: Now,
): Supersession[] {
  const highest = new Map<string, Supersession>();
  for (const { note, anchor } of files) {
    for (const marks of anchor.runs.map((open) => closedMarks(open, now))) {
      if (marks.spent_ms <= (highest.get(marks.run)?.data.marks.spent_ms ?? -1)) continue;
      const data = { anchor: blobs.put(note), ledger: anchor.ledger, reason, marks };
      highest.set(marks.run, { run: null, type: 'anchor.superseded', data });
    }
  }
  return [...highest.values()];
}

/** Why the daemon could not go on with this ledger, or undefined when it is sound. */
export async function ledgerLoss(home: Home): Promise<string | undefined> {
  try {
    const { state } = await replayAnchored(home);
    if (!state.identity) return undefined;
    loadSigner(home, keyAt(state) ?? '');
    await withStore(home, (store) => replay(store, { from: beginning() }));
    return recordedConflict(home, state.identity.ledger)?.message;
  } catch (error) {
    if (error instanceof TritiumError && error.kind === 'altered') return error.message;
    throw error;
  }
}

/** Sets the old ledger aside and returns where. The caller holds the home's daemon lock. */
export function openSuccessor(home: Home, reason: string, clock: Clock): string {
  const homeAnchor = readAnchor(home.anchor);
  const folderAnchors = (homeAnchor?.anchor.runs ?? []).flatMap((marks) => {
    const file = readAnchor(folderAnchorPath(marks));
    return file?.anchor.runs[0]?.run === marks.run ? [file] : [];
  });
  const now = clock();
  const superseded = supersede(
    homeAnchor ? [homeAnchor, ...folderAnchors] : [],
    reason,
    new Blobs(home.blobs),
    now,
  );

  const aside = join(home.path, 'superseded', new Date(now.wall).toISOString());
  makeFolder(aside, 0o700);
  // The old anchor stays in place until the successor replaces it, so a crash here still starts nothing.
  if (homeAnchor) writeDurably(join(aside, basename(home.anchor)), homeAnchor.note);
  for (const path of ['-shm', '-wal', ''].map((suffix) => home.ledger + suffix)) {
    if (entryExists(path)) renameSync(path, join(aside, basename(path)));
  }
  syncPath(aside);

  const succeeds = {
    ledger: homeAnchor?.anchor.ledger ?? null,
    head: homeAnchor?.anchor.head ?? null,
    reason,
  };
  Ledger.open(home, clock, beginning(), ({ name, verifierKey }) => [
    { run: null, type: 'ledger.created', data: { ledger: name, public_key: verifierKey, succeeds } },
    ...superseded,
  ]).close();
  return aside;
}
