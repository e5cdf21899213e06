/** Follows a home's ledger for as long as the UI runs. Its state moves on only in `refresh`, so one answer sees one state. */
import { LedgerReader } from '../../client/ledger-reader.js';
import { expectedFailure } from '../../errors.js';
import { requireAnchored } from '../../ledger/anchored.js';
import { readAnchor } from '../../ledger/anchors.js';
import type { Replayed } from '../../ledger/replay.js';
import type { EventStore } from '../../ledger/store.js';
import { isLocked } from '../../platform/files/locks.js';
import { statIfPresent } from '../../platform/files/paths.js';
import type { LedgerState } from '../../projections/run/state.js';

/** With more events to catch up on, it is faster to start again from the snapshot. */
const FAR_BEHIND = 100_000;
/** How long a check of the signatures stands, and a failure to read the ledger. */
const RECHECK_MS = 2000;

export class Follower extends LedgerReader {
  /** Rises when the ledger has been replaced, so that nothing read from the earlier one may be used. */
  epoch = 0;
  /** Why the ledger cannot be trusted, if its signature or its anchor shows that. */
  problem: string | null = null;
  private file = '';
  private checkedAt = -Infinity;
  private failure: { readonly error: unknown; readonly at: number } | undefined;

  get state(): LedgerState {
    return this.catchUp().state;
  }

  get store(): EventStore {
    return this.reading((store) => store);
  }

  hasDaemon(): boolean {
    return isLocked(this.home.daemonLock);
  }

  /** Folds the newest commits. Throws if the ledger cannot be read. */
  refresh(): void {
    const now = performance.now();
    if (this.failure && now - this.failure.at < RECHECK_MS) throw this.failure.error;
    try {
      if (this.failure || this.isReplaced()) this.startOver();
      this.failure = undefined;
      const behind = this.reading((store) => store.tip().seq) - (this.latest?.head.seq ?? 0);
      if (behind > FAR_BEHIND) this.latest = undefined;
      if (now - this.checkedAt >= RECHECK_MS) this.checkSignatures();
      else if (behind !== 0) super.catchUp();
    } catch (error) {
      this.failure = { error, at: now };
      throw error;
    }
  }

  protected override catchUp(): Replayed {
    return this.latest ?? super.catchUp();
  }

  private isReplaced(): boolean {
    const head = this.latest?.head;
    if (this.fileIdentity() !== this.file) return true;
    return (
      head !== undefined && head.seq > 0 && this.reading((store) => store.hashAt(head.seq)) !== head.hash
    );
  }

  /** A reader without write access has a copy of the ledger, which every commit outdates. */
  private fileIdentity(): string {
    const { ledger } = this.home;
    if (this.store.location.ledger === ledger) return String(statIfPresent(ledger)?.ino);
    return [ledger, `${ledger}-wal`].map((path) => statIfPresent(path)?.mtimeNs).join();
  }

  private startOver(): void {
    this.close();
    this.latest = undefined;
    this.file = this.fileIdentity();
    this.checkedAt = -Infinity;
    this.epoch++;
  }

  private checkSignatures(): void {
    const { home } = this;
    const attempt = <Result>(check: () => Result): Result | undefined => {
      try {
        return check();
      } catch (error) {
        this.problem = expectedFailure(error)?.message ?? null;
        if (this.problem === null) throw error;
        return undefined;
      }
    };
    const anchor = attempt(() => ({ file: readAnchor(home.anchor) }));
    const tip = this.store.tip();
    const replayed = super.catchUp();
    // The signature is of `tip`, so a commit in between leaves the check for the next call.
    if (replayed.head.seq !== tip.seq) return;
    this.checkedAt = performance.now();
    if (!anchor) return;
    this.problem = null;
    attempt(() => requireAnchored(home, { store: this.store, replayed, anchor: anchor.file }, tip));
  }
}
