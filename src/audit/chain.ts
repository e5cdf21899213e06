/** Replays every event from the first, trusting no snapshot and no index. */
import { TritiumError } from '../errors.js';
import { unsignedTip } from '../ledger/last-commit.js';
import { beginning, replay, replayTile, type Inspector, type Replayed } from '../ledger/replay.js';
import { encodeSnapshot, isGenuine } from '../ledger/snapshots.js';
import type { EventStore } from '../ledger/store.js';
import { hashedTiles } from '../ledger/threads.js';
import { keyAt } from '../projections/run/keys.js';
import { AlteredEvent } from '../proofs/chain.js';
import { TILE_LEAVES } from '../proofs/tiled-tree.js';
import type { RulesByRecipe } from '../recipes/recipe.js';
import { report, type Verification } from './findings.js';
import { meaningChecker } from './meaning.js';

/** What a living launch reports between anchors. None of it seals, ends or amends anything. */
const IN_PASSING = /^(budget\.tick|stage\.(progress|metric|record)|spool\.rejected|checkpoint\..*)$/;

/** A thread takes as long to start as some thousands of events take to check. */
export const LONG_EVENTS = 16 * TILE_LEAVES;

/** Each call throws at the first event that is not what an honest daemon wrote. */
export class ChainCheck {
  /** Set once an event is met that only a newer release understands. From then on, only the keys are folded. */
  tooNew: TritiumError | undefined;
  /** Why the events read so far do not end in the key's signature. */
  unsigned: string | undefined;
  /** The newest event that is more than a living launch's report. */
  lastDecisive = 0;
  /** How far a sound anchor reaches. */
  anchored = 0;
  private replayed = beginning();
  private inspect: Inspector;

  constructor(
    private readonly store: EventStore,
    private readonly found: Verification,
    private readonly recipes: RulesByRecipe,
  ) {
    this.inspect = this.newInspector();
  }

  private newInspector(): Inspector {
    const checkMeaning = meaningChecker(this.store.blobs, this.recipes);
    return (event, state, stored) => {
      this.found.hash_linked = event.seq - 1;
      this.found.ledger = state.identity?.ledger ?? null;
      if (!IN_PASSING.test(event.type)) this.lastDecisive = event.seq;
      checkMeaning(event, state, stored);
    };
  }

  /** Replays whole tiles while another thread hashes them. After any fault the plain replay starts over, and names it. */
  private async runAhead(through: number): Promise<void> {
    const { store } = this;
    try {
      // Only a plain replay from the start sees a row before the first.
      this.replayed = replay(store, { from: this.replayed, through: TILE_LEAVES, inspect: this.inspect });
      if (this.replayed.head.seq !== TILE_LEAVES) return;
      for await (const tile of hashedTiles(store.place, TILE_LEAVES, through))
        this.replayed = replayTile(this.replayed, tile, store.blobs.json, this.inspect);
    } catch (error) {
      if (!(error instanceof TritiumError)) throw error;
      [this.replayed, this.inspect, this.lastDecisive] = [beginning(), this.newInspector(), 0];
    }
  }

  /** The first call, which also holds the snapshot to the replay. */
  async fromTheStart(): Promise<Replayed> {
    const snapshot = this.store.snapshot();
    const through = snapshot?.seq ?? this.store.tip().seq;
    if (through >= LONG_EVENTS) await this.runAhead(through);
    if (!snapshot) return this.catchUp();
    const replayed = this.advance(snapshot.seq);
    const genuine = isGenuine(snapshot, replayed.head, keyAt(replayed.state));
    const agrees = genuine && snapshot.state === encodeSnapshot(replayed);
    const whole = this.catchUp();
    if (!agrees && !this.tooNew) {
      const message = `the snapshot at event ${snapshot.seq} disagrees with a replay; it is safe to delete the rows of the snapshots table`;
      report(this.found, { subject: 'snapshot', message });
    }
    return whole;
  }

  /** Reads only what has come since the last call. */
  catchUp(): Replayed {
    const tip = this.store.tip();
    const replayed = this.advance(tip.seq);
    this.unsigned = unsignedTip(tip, replayed, this.anchored);
    if (this.unsigned === undefined) this.found.signed = tip.seq;
    return replayed;
  }

  private advance(through: number): Replayed {
    const how = this.tooNew ? { keysOnly: true } : { inspect: this.inspect };
    try {
      this.replayed = replay(this.store, { from: this.replayed, through, ...how });
    } catch (error) {
      if (error instanceof AlteredEvent) this.found.hash_linked = error.seq - 1;
      if (this.tooNew || !(error instanceof TritiumError) || error.kind !== 'unestablished') throw error;
      // A forgery may pose as a newer release's work, so the signatures are still checked.
      [this.tooNew, this.replayed] = [error, beginning()];
      return this.advance(through);
    }
    this.found.hash_linked = this.replayed.head.seq;
    return this.replayed;
  }
}
