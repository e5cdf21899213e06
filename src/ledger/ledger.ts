/** The ledger's one writer. Its caller holds the home's daemon lock. */
import { existsSync, statSync } from 'node:fs';
import { Subject, type Observable } from 'rxjs';
import { errorMessage, TritiumError } from '../errors.js';
import { canonicalForm } from '../events/canonical.js';
import { currentVersion } from '../events/upcast.js';
import { draftProblem } from '../events/validate.js';
import type { RunMarks } from '../events/values.js';
import type { Draft, LedgerEvent } from '../events/vocabulary.js';
import type { Clock } from '../platform/clock.js';
import { makeFolder, syncPath, writeDurably } from '../platform/files/durable.js';
import { withFolderUmask } from '../platform/files/umask.js';
import { makeHomePrivate } from '../platform/home-safety.js';
import type { Home } from '../platform/home.js';
import { folderAnchorPath, isFolder, makePrivateFolder } from '../platform/run-folder.js';
import { marksOf } from '../projections/run/budget.js';
import { evolve } from '../projections/run/fold.js';
import { endorsementText, keyAt } from '../projections/run/keys.js';
import { isOver, type LedgerState, type RunState } from '../projections/run/state.js';
import { blake3Hex, MAX_BODY_BYTES, type Head, type StoredEvent } from '../proofs/chain.js';
import { leafHash } from '../proofs/merkle.js';
import type { Signer } from '../proofs/signed-note.js';
import { ANCHOR } from '../proofs/statements.js';
import type { TiledTree } from '../proofs/tiled-tree.js';
import { signTreeHead, type TreeHead } from '../proofs/tree-head.js';
import { writeSnapshot } from './archive/save.js';
import { Blobs } from './blobs.js';
import {
  migrate,
  openForWriting,
  refuseNewerSchema,
  rowInserter,
  translateCorruption,
  type Connection,
} from './database.js';
import { createSigner, destroyRetiredKeys, loadSigner } from './keys.js';
import { commitStatement } from './last-commit.js';
import { archiveOf, readArchiveFrom, type Replayed } from './replay.js';
import { isSnapshotDue, type SnapshotMark } from './snapshots.js';
import { EventStore } from './store.js';

/** A draft with the run that it belongs to, or null for the ledger's own. */
export type Entry = Draft & { readonly run: string | null };

interface Prepared extends StoredEvent {
  readonly event: LedgerEvent;
}

export class Ledger {
  readonly state: LedgerState;
  readonly store: EventStore;
  readonly tree: TiledTree;
  head: Head;
  /** Set once the ledger accepts no more commits. */
  broken: TritiumError | undefined;
  /** Emits each commit's events, and ends with an error when a commit fails. */
  readonly committed: Observable<readonly LedgerEvent[]>;
  /** Emits each head that is written to the home's anchor. */
  readonly anchored = new Subject<TreeHead>();
  /** How long each commit took to become durable, in milliseconds. */
  readonly commitTimes = new Subject<number>();
  private readonly commits = new Subject<readonly LedgerEvent[]>();
  private readonly insertAll: (rows: readonly Prepared[], head: Head) => void;
  private signed: TreeHead | undefined;
  private snapshot: SnapshotMark;
  private fileStamp: string;
  /** What the home's anchor says of each unfinished run, and the runs that have changed since it was written. */
  private readonly unfinished = new Map<string, RunMarks>();
  private readonly unanchored = new Set<string>();

  private constructor(
    readonly home: Home,
    private readonly db: Connection,
    public signer: Signer,
    private readonly clock: Clock,
    replayed: Replayed,
  ) {
    ({ state: this.state, tree: this.tree, head: this.head } = replayed);
    this.store = new EventStore(db, new Blobs(home.blobs));
    readArchiveFrom(this.store, this.state);
    for (const run of this.state.runs.find(['flag', 'unfinished'])) this.unfinished.set(run.id, marksOf(run));
    this.committed = this.commits.asObservable();
    // A snapshot that the replay did not start from is as good as none.
    const stored = archiveOf(this.state) && this.store.snapshot();
    this.snapshot = { seq: Math.min(stored?.seq ?? 0, this.head.seq), size: stored?.state.length ?? 0 };
    const insert = rowInserter(db);
    const sign = db.prepare('REPLACE INTO last_commit VALUES (1, ?)');
    this.insertAll = db.transaction((rows: readonly Prepared[], head: Head) => {
      insert(rows);
      sign.run(this.signer.sign(commitStatement(head)));
    });
    this.fileStamp = this.readFileStamp();
  }

  /** `initialEvents` gives the first events of a ledger that does not exist yet. */
  static open(home: Home, clock: Clock, replayed: Replayed, initialEvents = defaultInitialEvents): Ledger {
    const key = keyAt(replayed.state);
    const signer = key === undefined ? createSigner(home) : loadSigner(home, key);
    const db = openForWriting(home.ledger);
    try {
      refuseNewerSchema(db);
      migrate(db);
      makeHomePrivate(home);
      // A killed writer may have left a commit that is readable but not synced. Sync it before anchoring it.
      syncPath(`${home.ledger}-wal`);
      syncPath(home.path);
      const ledger = new Ledger(home, db, signer, clock, replayed);
      if (key === undefined) ledger.commit(initialEvents(signer));
      ledger.anchor();
      ledger.stopOnFailure(() => ledger.saveSnapshotIfDue(0));
      destroyRetiredKeys(home, ledger.state);
      return ledger;
    } catch (error) {
      db.close();
      throw translateCorruption(error, home.ledger);
    }
  }

  /** The head in the home's anchor. */
  get signedHead(): TreeHead {
    if (!this.signed) throw new RangeError('a ledger is anchored as it is opened');
    return this.signed;
  }

  append(run: Pick<RunState, 'id'>, drafts: readonly Draft[], at?: number): void {
    this.commit(
      drafts.map(({ type, data }) => ({ type, data, run: run.id }) as Entry),
      at,
    );
  }

  /** Commits the entries atomically. They are durable when this returns. */
  commit(entries: readonly Entry[], at = this.clock().wall): void {
    if (this.broken) throw this.broken;
    const rows = this.prepare(entries, at);
    const last = rows.at(-1);
    if (!last) return;
    this.stopOnFailure(() => {
      for (const { event } of rows) evolve(this.state, event, this.store.blobs.json);
      const head = { seq: last.event.seq, hash: last.hash };
      const began = performance.now();
      this.insertAll(rows, head);
      this.commitTimes.next(performance.now() - began);
      for (const { body } of rows) this.tree.append(leafHash(body));
      this.head = head;
      for (const { event } of rows) if (event.run !== null) this.unanchored.add(event.run);
      this.saveSnapshotIfDue(rows.length);
    });
    this.commits.next(rows.map(({ event }) => event));
  }

  /** Signs the current head into the home's anchor, and into the anchor in `run`'s folder if that still exists. */
  anchor(run?: RunState): void {
    if (this.broken) throw this.broken;
    const head = signTreeHead({ size: this.tree.size, root: this.tree.root() }, this.signer);
    const sign = (runs: RunMarks[]): string => {
      const { name: ledger, verifierKey: public_key } = this.signer;
      const body = { ledger, public_key, ...this.head, head: head.note, at: this.clock().wall };
      return ANCHOR.sign({ ...body, runs }, this.signer);
    };
    for (const id of this.unanchored) {
      const changed = this.state.runs.get(id);
      if (changed && !isOver(changed)) this.unfinished.set(id, marksOf(changed));
      else this.unfinished.delete(id);
    }
    this.unanchored.clear();
    this.stopOnFailure(() => {
      if (!existsSync(this.home.path)) throw new Error('the home was deleted');
      makeFolder(this.home.anchors, 0o700);
      writeDurably(this.home.anchor, sign([...this.unfinished.values()]), 0o600);
    });
    this.signed = head;
    this.anchored.next(head);
    if (run && isFolder(run.folder)) {
      withFolderUmask(run.folder, () => {
        makePrivateFolder(run.folder);
        writeDurably(folderAnchorPath(run), sign([marksOf(run)]));
      });
    }
  }

  /** Replaces the signing key. The new key is stored before the event that names it, and the old one is deleted after. */
  rotateKey(reason: string): void {
    if (this.broken) throw this.broken;
    const [retiring, next] = [this.signer, createSigner(this.home, this.signer.name)];
    const endorsement = retiring.sign(endorsementText(this.head, next.verifierKey));
    const data = { public_key: next.verifierKey, endorsement, reason };
    try {
      // The new key signs the rotation's own commit.
      this.signer = next;
      this.commit([{ run: null, type: 'key.rotated', data }]);
    } finally {
      if (keyAt(this.state) !== next.verifierKey) this.signer = retiring;
    }
    this.anchor();
    destroyRetiredKeys(this.home, this.state);
  }

  /** Whether something else has replaced or written the file since our last commit. */
  wasModifiedExternally(): boolean {
    return this.readFileStamp() !== this.fileStamp;
  }

  close(): void {
    this.broken ??= new TritiumError('unestablished', 'the daemon is stopping; repeat the command');
    this.db.close();
  }

  private readFileStamp(): string {
    const stats = statSync(this.home.ledger, { bigint: true, throwIfNoEntry: false });
    return [stats?.ino, stats?.size, stats?.mtimeNs, this.db.pragma('data_version', { simple: true })].join(
      ':',
    );
  }

  private prepare(entries: readonly Entry[], at: number): Prepared[] {
    const counts = new Map<string | null, number>();
    let { seq, hash } = this.head;
    return entries.map((entry) => {
      const problem = draftProblem(entry);
      if (problem !== undefined) throw new Error(problem);
      const { run, type, data } = entry;
      const stored = run === null ? this.state.ownEvents : (this.state.runs.get(run)?.events ?? 0);
      const n = (counts.get(run) ?? stored) + 1;
      counts.set(run, n);
      const v = currentVersion(type);
      const { json, parsed } = canonicalForm({ at, data, n, prev: hash, run, seq: ++seq, type, v });
      const body = Buffer.from(json);
      if (body.length > MAX_BODY_BYTES) {
        throw new TritiumError(
          'input',
          `a ${type} event would exceed ${MAX_BODY_BYTES} bytes; shorten its text`,
        );
      }
      hash = blake3Hex(body);
      // Folding the stored form keeps the live state equal to a replay.
      return { event: parsed as LedgerEvent, seq, body, hash };
    });
  }

  private saveSnapshotIfDue(committed: number): void {
    if (isSnapshotDue(this.snapshot, this.head.seq, committed)) this.saveSnapshot();
    this.fileStamp = this.readFileStamp();
  }

  private saveSnapshot(): void {
    const { state, tree, head, store, signer } = this;
    const size = writeSnapshot(this.db, { state, tree, head, store, signer });
    this.snapshot = { seq: head.seq, size: size ?? this.snapshot.size };
  }

  /** A failed commit may or may not be on disk. Only a fresh replay can tell, so nothing is retried here. */
  private stopOnFailure(write: () => void): void {
    try {
      write();
    } catch (cause) {
      this.broken = new TritiumError(
        'storage',
        `cannot write the ledger in ${this.home.path}: ${errorMessage(cause)}; the work was stopped, so free space or repair the disk, then repeat the command`,
        { cause },
      );
      this.commits.error(this.broken);
      throw this.broken;
    }
  }
}

function defaultInitialEvents({ name, verifierKey }: Signer): Entry[] {
  return [
    { run: null, type: 'ledger.created', data: { ledger: name, public_key: verifierKey, succeeds: null } },
  ];
}
