/** Recovery from a lost or damaged ledger, by opening a successor ledger that records what it replaces. */
import { renameSync } from 'node:fs';
import { basename, join } from 'node:path';
import { TritiumError } from '../errors.js';
import type { Now, RunMarks } from '../events/values.js';
import type { Clock } from '../platform/clock.js';
import { makeFolder, syncPath, writeDurably } from '../platform/files/durable.js';
import { entryExists } from '../platform/files/paths.js';
import type { Home } from '../platform/home.js';
import { folderAnchorPath } from '../platform/run-folder.js';
import { closedMarks, type Heartbeat } from '../projections/run/budget.js';
import { keyAt } from '../projections/run/keys.js';
import { withAnchored, type Anchored } from './anchored.js';
import { anchorMismatch, readAnchor, type AnchorFile } from './anchors.js';
import { Blobs } from './blobs.js';
import { loadSigner } from './keys.js';
import { Ledger, type Entry } from './ledger.js';
import { emptyReplay } from './replay.js';
import { recordedConflict } from './witness-records.js';

type Supersession = Entry & { type: 'anchor.superseded' };
type HeartbeatOf = (marks: RunMarks) => Heartbeat | undefined;

/** One event for each run in the anchors, with its highest spend and its open launches charged as unclosed. */
export function supersede(
  files: readonly AnchorFile[],
  reason: string,
  blobs: Blobs,
  now: Now,
  heartbeatOf: HeartbeatOf,
): Supersession[] {
  const highest = new Map<string, Supersession>();
  for (const { note, anchor } of files) {
    for (const marks of anchor.runs.map((open) => closedMarks(open, now, heartbeatOf(open)))) {
      if (marks.spent_ms <= (highest.get(marks.run)?.data.marks.spent_ms ?? -1)) continue;
      const data = { anchor: blobs.put(note), ledger: anchor.ledger, reason, marks };
      highest.set(marks.run, { run: null, type: 'anchor.superseded', data });
    }
  }
  return [...highest.values()];
}

/** Why the home needs a successor ledger, or undefined. `named` are anchors that the operator says it should extend. */
export async function ledgerLoss(home: Home, named: readonly AnchorFile[]): Promise<string | undefined> {
  const check = ({ store, replayed }: Anchored): string | undefined => {
    const { identity } = replayed.state;
    for (const { path, anchor } of named.filter(
      (file) => file.anchor.ledger === (identity ?? file.anchor).ledger,
    )) {
      const cause = anchorMismatch(anchor, store, replayed);
      if (cause !== undefined) return `${home.ledger} does not extend the anchor ${path}: ${cause}`;
    }
    if (!identity) return undefined;
    loadSigner(home, keyAt(replayed.state) ?? '');
    return recordedConflict(home, identity.ledger)?.brief;
  };
  try {
    return await withAnchored(home, check, { fromStart: true });
  } catch (error) {
    if (error instanceof TritiumError && error.kind === 'altered') return error.brief ?? error.message;
    throw error;
  }
}

export interface Loss {
  /** What the operator says happened, and what showed it. */
  readonly reason: string;
  readonly cause: string;
  readonly files: readonly AnchorFile[];
}

/** Collects the lost ledger's anchors: the home's, its unfinished runs', and those that the operator named. */
export function lostAnchors(home: Home, named: readonly AnchorFile[]): AnchorFile[] {
  const homeAnchor = readAnchor(home.anchor);
  const folderAnchors = (homeAnchor?.anchor.runs ?? []).flatMap((marks) => {
    const file = readAnchor(folderAnchorPath(marks));
    return file?.anchor.runs[0]?.run === marks.run ? [file] : [];
  });
  const all = [...(homeAnchor ? [homeAnchor] : []), ...folderAnchors, ...named];
  return all.filter(({ anchor }) => anchor.ledger === all[0]?.anchor.ledger);
}

export interface Succession {
  /** The folder to which the remains of the old ledger were moved. */
  readonly aside: string;
  readonly key: string;
  readonly runs: readonly RunMarks[];
}

/** Opens a successor ledger. The caller must hold the daemon lock, and must have stopped the lost runs' launches. */
export function openSuccessor(
  home: Home,
  { reason, cause, files }: Loss,
  clock: Clock,
  heartbeatOf: HeartbeatOf,
): Succession {
  const homeAnchor = files.find(({ path }) => path === home.anchor);
  const now = clock();
  const superseded = supersede(files, reason, new Blobs(home.blobs), now, heartbeatOf);

  const aside = join(home.path, 'superseded', new Date(now.wall).toISOString());
  makeFolder(aside, 0o700);
  // The old anchor stays in place until the successor replaces it, so a crash here still starts nothing.
  if (homeAnchor) writeDurably(join(aside, basename(home.anchor)), homeAnchor.note);
  for (const path of ['-shm', '-wal', ''].map((suffix) => home.ledger + suffix)) {
    if (entryExists(path)) renameSync(path, join(aside, basename(path)));
  }
  syncPath(aside);

  const [newest] = files.toSorted((left, right) => right.anchor.seq - left.anchor.seq);
  const succeeds = {
    ledger: newest?.anchor.ledger ?? null,
    head: newest?.anchor.head ?? null,
    reason,
    cause,
  };
  const ledger = Ledger.open(home, clock, emptyReplay(), ({ name, verifierKey }) => [
    { run: null, type: 'ledger.created', data: { ledger: name, public_key: verifierKey, succeeds } },
    ...superseded,
  ]);
  ledger.close();
  return { aside, key: ledger.signer.verifierKey, runs: superseded.map(({ data }) => data.marks) };
}
