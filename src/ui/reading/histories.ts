/**
 * Keeps the histories of the runs that are looked at, and brings them up to date.
 * A million events take seconds to read, so a long history is read between requests, and a sample stands in meanwhile.
 */
import { setImmediate as yieldToLoop, setTimeout as sleep } from 'node:timers/promises';
import { CURVE_LIMITS } from '../../projections/history/metrics/curves.js';
import { planOf } from '../../projections/run/rules.js';
import type { RunState } from '../../projections/run/state.js';
import type { RecipeView } from '../../recipes/recipe.js';
import type { Follower } from './follower.js';
import { RunHistory, type HistoryOrder } from './run-history.js';

/** How many events one request may read, over all its runs. */
const READ_AT_ONCE = 20_000;
const SAMPLED_EVENTS = 5000;
/** A sample has all of the last events, so that the newest values are exact. */
const SAMPLE_TAIL = 500;
const EVENTS_BETWEEN_YIELDS = 1000;
/** The page gets this long to load and draw the sample before reading begins, and between reports of its progress. */
const PAUSE_MS = 1000;
/** Beyond either limit, the histories that were used longest ago are dropped. */
const KEPT = { histories: 64, points: 2 * CURVE_LIMITS.points };
/** A history that was used this recently is never dropped. One that was not is no longer read. */
const IN_USE_MS = 10_000;

interface Entry {
  readonly order: HistoryOrder;
  /** What else the history depends on. */
  readonly basis: string;
  readonly whole: RunHistory;
  sample?: RunHistory;
  /** The run's last event that counts. */
  goal: { seq: number; n: number };
  usedAt: number;
  isReading: boolean;
  failure?: { error: unknown };
}

export interface HistorySoFar {
  readonly history: RunHistory;
  /** Under 1 if `history` has only a sample of the metrics. */
  readonly shareRead: number;
}

export class Histories {
  /** In the order of their last use. */
  private readonly entries = new Map<string, Entry>();

  constructor(
    private readonly ledger: Follower,
    private readonly views: ReadonlyMap<string | null, RecipeView | undefined>,
    private readonly onProgress: (run: string) => void,
  ) {}

  /** `at` is the seq of one of the run's events. `among` counts the runs on the page, which share time and memory. */
  of(run: RunState, { at, among = 1 }: { at?: number; among?: number } = {}): HistorySoFar {
    const entry = this.entryFor(run, at, among);
    const { whole, goal, failure } = entry;
    if (failure) {
      this.entries.delete(`${run.id} ${String(at)}`);
      throw failure.error;
    }
    const unread = goal.n - whole.last.n;
    if (unread <= READ_AT_ONCE / among) {
      this.feed(entry, whole, goal.seq);
      entry.sample = undefined;
      return { history: whole, shareRead: 1 };
    }
    const history = this.sampleOf(entry);
    if (!entry.isReading) void this.readOn(entry);
    return { history, shareRead: whole.last.n / goal.n };
  }

  clear(): void {
    for (const entry of this.entries.values()) entry.usedAt = -Infinity;
    this.entries.clear();
  }

  private entryFor(run: RunState, at: number | undefined, among: number): Entry {
    const { store, epoch } = this.ledger;
    const [key, basis] = [`${run.id} ${String(at)}`, `${epoch} ${run.plan}`];
    const maxPoints = CURVE_LIMITS.points / among;
    const seq = at ?? store.extent(run.id, this.ledger.head()).last;
    const [last] = store.events({ after: seq - 1, through: seq });
    const goal = { seq, n: last?.n ?? 0 };
    let entry = this.entries.get(key);
    if (entry?.basis !== basis || entry.order.maxPoints < maxPoints) {
      if (entry) entry.usedAt = -Infinity;
      const order = {
        id: run.id,
        plan: at === undefined ? planOf(run, store.blobs.json) : store.history(run, at).plan,
        resultKinds: this.views.get(run.recipe)?.resultKinds ?? [],
        maxPoints,
        foldsWith: at === undefined ? undefined : store.blobs.json,
      };
      entry = { order, basis, whole: new RunHistory(order), goal, usedAt: 0, isReading: false };
    }
    Object.assign(entry, { goal, usedAt: performance.now() });
    this.entries.delete(key);
    this.dropUnused(at !== undefined && run.id);
    this.entries.set(key, entry);
    return entry;
  }

  /** Dragging through a run's past asks for many states, so only the newest of `draggedRun` is read to its end. */
  private dropUnused(draggedRun: string | false): void {
    const pointsOf = ({ whole }: Entry): number => whole.report.curves.pointCount;
    let points = [...this.entries.values()].reduce((total, entry) => total + pointsOf(entry), 0);
    for (const [key, entry] of this.entries) {
      if (entry.order.foldsWith && entry.order.id === draggedRun) entry.usedAt = -Infinity;
      const isCrowded = this.entries.size >= KEPT.histories || points > KEPT.points;
      if (!isCrowded || performance.now() - entry.usedAt < IN_USE_MS) continue;
      points -= pointsOf(entry);
      this.entries.delete(key);
    }
  }

  private feed({ order }: Entry, history: RunHistory, through: number, limit = Infinity): void {
    let count = 0;
    for (const event of this.ledger.store.events({ run: order.id, after: history.last.seq, through })) {
      history.see(event);
      if (++count >= limit) return;
    }
  }

  private sampleOf(entry: Entry): RunHistory {
    const { order, goal } = entry;
    const sample = (entry.sample ??= new RunHistory(order));
    if (goal.n - sample.last.n > SAMPLE_TAIL) {
      const range = { after: sample.last.seq, through: goal.seq - SAMPLE_TAIL };
      const stride = Math.ceil(goal.n / SAMPLED_EVENTS);
      for (const event of this.ledger.store.sample(order.id, range, stride)) sample.see(event);
    }
    this.feed(entry, sample, goal.seq);
    return sample;
  }

  private async readOn(entry: Entry): Promise<void> {
    const { whole, order } = entry;
    const { epoch } = this.ledger;
    entry.isReading = true;
    try {
      await sleep(PAUSE_MS, undefined, { ref: false });
      let reportedAt = performance.now();
      for (let before = -1; whole.last.seq > before && whole.last.seq < entry.goal.seq;) {
        await yieldToLoop();
        if (this.ledger.epoch !== epoch || performance.now() - entry.usedAt > IN_USE_MS) return;
        before = whole.last.seq;
        this.feed(entry, whole, entry.goal.seq, EVENTS_BETWEEN_YIELDS);
        if (performance.now() - reportedAt < PAUSE_MS) continue;
        reportedAt = performance.now();
        this.onProgress(order.id);
      }
    } catch (error) {
      entry.failure = { error };
    } finally {
      entry.isReading = false;
      if (entry.failure ?? whole.last.seq >= entry.goal.seq) this.onProgress(order.id);
    }
  }
}
