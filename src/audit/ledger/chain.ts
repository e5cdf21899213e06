/** Checks ledger.db: replays every event from the first, trusting no snapshot or index, and then checks those too. */
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import { TritiumError } from '../../errors.js';
import { isRoutine } from '../../events/routine.js';
import { unsignedTip } from '../../ledger/last-commit.js';
import { emptyReplay, replay, replayTile, type Inspector, type Replayed } from '../../ledger/replay.js';
import type { EventStore } from '../../ledger/store.js';
import { hashedTiles, structuralProblem } from '../../ledger/threads.js';
import { AlteredEvent } from '../../proofs/chain.js';
import { TILE_LEAVES } from '../../proofs/tiled-tree.js';
import type { RulesByRecipe } from '../../recipes/recipe.js';
import { report, type Verification } from '../findings.js';
import { eventChecker } from './events.js';
import { agreesWithReplay, readSnapshot } from './snapshot.js';

/** Shorter ledgers are checked on one thread, since starting another costs as much as some thousands of events. */
const MIN_EVENTS_FOR_THREADS = 16 * TILE_LEAVES;

/** An incremental replay. Each call throws at the first event that an honest daemon could not have written. */
export class ChainCheck {
  /** Set at the first event that only a newer release understands. From then on, only key events are folded. */
  tooNew: TritiumError | undefined;
  /** Why the events read so far do not end in the key's signature. */
  unsigned: string | undefined;
  /** The seq of the newest event that is not routine. */
  lastDecisive = 0;
  /** The seq up to which a valid anchor covers the ledger. */
  anchored = 0;
  private replayed = emptyReplay();
  private inspect: Inspector;

  constructor(
    private readonly store: EventStore,
    private readonly found: Verification,
    private readonly recipes: RulesByRecipe,
  ) {
    this.inspect = this.newInspector();
  }

  private newInspector(): Inspector {
    const checkEvent = eventChecker(this.store.blobs, this.recipes);
    return (event, state, stored) => {
      this.found.hash_linked = event.seq - 1;
      this.found.ledger = state.identity?.ledger ?? null;
      if (!isRoutine(event.type)) this.lastDecisive = event.seq;
      checkEvent(event, state, stored);
    };
  }

  /** Replays whole tiles while another thread hashes them. A fault resets it, so that the plain replay names it. */
  private async replayInParallel(through: number): Promise<void> {
    const { store } = this;
    try {
      // Only a plain replay from the start sees a row before the first.
      this.replayed = replay(store, { from: this.replayed, through: TILE_LEAVES, inspect: this.inspect });
      if (this.replayed.head.seq !== TILE_LEAVES) return;
      for await (const tile of hashedTiles(store.location, TILE_LEAVES, through)) {
        this.replayed = replayTile(this.replayed, tile, store.blobs.json, this.inspect);
        // Tiles may always be waiting, which would starve a timer that reports progress.
        await yieldToLoop();
      }
    } catch (error) {
      if (!(error instanceof TritiumError)) throw error;
      [this.replayed, this.inspect, this.lastDecisive] = [emptyReplay(), this.newInspector(), 0];
    }
  }

  /** Replays the whole ledger and compares the snapshot with it. Call this first. */
  async replayAll(): Promise<Replayed> {
    const snapshot = readSnapshot(this.store);
    const through = snapshot?.seq ?? this.store.tip().seq;
    if (through >= MIN_EVENTS_FOR_THREADS) await this.replayInParallel(through);
    if (!snapshot) return this.catchUp();
    const replayed = this.advance(snapshot.seq);
    const agrees = !this.tooNew && agreesWithReplay(snapshot, replayed, this.store.blobs.json);
    const whole = this.catchUp();
    if (!agrees && !this.tooNew) {
      const message = `the snapshot at event ${snapshot.seq} disagrees with a replay; it is safe to delete the rows of the snapshots table`;
      report(this.found, { subject: 'snapshot', message });
    }
    return whole;
  }

  /** Replays the events appended since the last call. */
  catchUp(): Replayed {
    const tip = this.store.tip();
    const replayed = this.advance(tip.seq);
    this.unsigned = unsignedTip(tip, replayed, this.anchored);
    if (this.unsigned === undefined) this.found.signed = tip.seq;
    return replayed;
  }

  /** Checks the generated columns and indexes, through which readers find a run's events and which no hash covers. */
  async verifyIndexes(path: string, structure: StructureCheck): Promise<void> {
    const { store, found } = this;
    const { altered, missing } = store.schemaDifferences();
    const cause = altered[0] === undefined ? await structure() : `${altered[0]} is not as tritium made it`;
    if (cause !== undefined) {
      const message = `the columns or indexes of ${path} cannot be trusted: ${cause}; restore its newest backup`;
      report(found, { subject: 'index', path, message });
    }
    if (missing.length > 0)
      found.not_established.push(`Someone has removed ${missing.join(', ')} from ${path}.`);
  }

  private advance(through: number): Replayed {
    const mode = this.tooNew ? { keysOnly: true } : { inspect: this.inspect };
    try {
      this.replayed = replay(this.store, { from: this.replayed, through, ...mode });
    } catch (error) {
      if (error instanceof AlteredEvent) this.found.hash_linked = error.seq - 1;
      if (this.tooNew || !(error instanceof TritiumError) || error.kind !== 'unestablished') throw error;
      // A forgery may pose as a newer release's event, so the signatures are still checked.
      [this.tooNew, this.replayed] = [error, emptyReplay()];
      return this.advance(through);
    }
    this.found.hash_linked = this.replayed.head.seq;
    return this.replayed;
  }
}

export type StructureCheck = () => Promise<string | undefined>;

/** Runs SQLite's integrity check: at once on another thread for a long ledger, otherwise when `use` asks for it. */
export async function withStructureCheck(
  store: EventStore,
  use: (structure: StructureCheck) => Promise<void>,
): Promise<void> {
  if (store.tip().seq < MIN_EVENTS_FOR_THREADS) return use(() => Promise.resolve(store.structuralProblem()));
  const problem = structuralProblem(store.location);
  // If the replay fails first, its error is the more useful one.
  const ended = problem.catch(() => undefined);
  try {
    await use(() => problem);
  } finally {
    // The thread holds the file open until it ends, and the caller may be about to replace or delete the file.
    await ended;
  }
}
