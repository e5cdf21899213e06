/** Gives curves and progress to stages that report none: from their TensorBoard event files first, and else from their logs. */
import { policyOf } from '../../projections/run/policy.js';
import { isQueued, openLaunches, type Launch } from '../../projections/run/state.js';
import type { RunContext } from '../context.js';
import { ledgerMask } from '../secrets.js';
import { drainSpool, giveWay } from '../spool/backlog.js';
import { readSpool } from '../spool/reader.js';
import { EventFileReader } from './event-files.js';
import { LogReader } from './log.js';

/** The files are polled at nearly each turn of the runner. */
const POLL_MS = 900;
/** What one poll finds is read at the next, which then comes after this long. */
const SETTLE_MS = 500;
/** A log's progress rests for a share of the launch's age, up to a limit, to keep the ledger small. Metrics never wait. */
const RESTS_PER_AGE = 100;
const MAX_REST_MS = 5000;

class LaunchCurves {
  private readonly eventFiles: EventFileReader;
  private readonly log: LogReader;
  private readonly sinceMs: number;
  private polledMs: number;
  private restsUntilMs = 0;
  /** Whether the next poll comes early, to read what the last one found. */
  private isSettling = false;
  private hasBacklog = false;

  constructor(
    private readonly context: RunContext,
    private readonly launch: Launch,
  ) {
    this.eventFiles = new EventFileReader(context, launch);
    this.log = new LogReader(context, launch);
    this.sinceMs = this.polledMs = context.clock().mono_ms;
  }

  /** Returns whether there is more to read at once. */
  async tend(): Promise<boolean> {
    const now = this.context.clock().mono_ms;
    const isPoll = now - this.polledMs >= (this.isSettling ? SETTLE_MS : POLL_MS);
    if (!isPoll && !this.hasBacklog) return false;
    const { eventFiles, log, context } = this;
    // What the stage has reported itself decides what is taken from elsewhere.
    readSpool(context, this.launch, false);
    if (isPoll) {
      this.polledMs = now;
      eventFiles.search.poll();
      eventFiles.poll(false);
      log.poll(eventFiles.isInUse);
    }
    const [before, isResting] = [context.run.events, now < this.restsUntilMs];
    this.hasBacklog = await this.read(false, isResting);
    if (!isResting && context.run.events > before)
      this.restsUntilMs = now + Math.min(MAX_REST_MS, (now - this.sinceMs) / RESTS_PER_AGE);
    // Two early polls never follow each other, or a stage that prints all the time would double the runner's turns.
    if (isPoll) this.isSettling = !this.isSettling && (log.hasGrown || eventFiles.hasGrown);
    return this.hasBacklog;
  }

  /** How long the runner may sleep before the next poll, if that is sooner than usual. */
  sleepMs(): number {
    return this.isSettling ? Math.max(1, this.polledMs + SETTLE_MS - this.context.clock().mono_ms) : Infinity;
  }

  async drain(): Promise<void> {
    const { search } = this.eventFiles;
    search.beginFinalRound();
    await this.repeat(() => !search.poll());
    this.eventFiles.poll(true);
    await this.repeat(() => this.read(true));
  }

  private async repeat(hasMore: () => boolean | Promise<boolean>): Promise<void> {
    const { clock } = this.context;
    for (let began = clock().mono_ms; await hasMore(); began = clock().mono_ms)
      await giveWay(this.context, clock().mono_ms - began);
  }

  private async read(ended: boolean, isResting = false): Promise<boolean> {
    const { eventFiles, log } = this;
    const { own } = this.launch;
    const mask = ledgerMask(this.context);
    const wantsProgress = !own.progress && !log.hasProgress && !ended;
    // The log gives only what the event files do not, so they are read first.
    return (await eventFiles.read({ ended, wantsProgress, mask })) || log.read(ended, mask, isResting);
  }
}

export class CurveWatch {
  private readonly launches = new Map<number, LaunchCurves>();

  constructor(private readonly context: RunContext) {}

  /** Reads a batch from each running stage that is due. Returns whether there is more to read at once. */
  async tend(): Promise<boolean> {
    let hasMore = false;
    for (const launch of openLaunches(this.context.run)) {
      if (await this.curvesOf(launch)?.tend()) hasMore = true;
    }
    return hasMore;
  }

  /** How long the runner may sleep before it calls `tend` again, or Infinity if its usual turn will do. */
  sleepMs(): number {
    const open = openLaunches(this.context.run);
    return Math.min(...open.map(({ launch }) => this.launches.get(launch)?.sleepMs() ?? Infinity));
  }

  /** Reads all that an ended launch has left: its spool, and then its event files and its log. */
  async drain(launch: Launch): Promise<void> {
    await drainSpool(this.context, launch);
    try {
      await this.curvesOf(launch)?.drain();
    } finally {
      this.launches.delete(launch.launch);
    }
  }

  private curvesOf(launch: Launch): LaunchCurves | undefined {
    if (launch.role !== 'stage' || isQueued(launch) || !policyOf(this.context.plan).findsCurves)
      return undefined;
    const curves = this.launches.get(launch.launch) ?? new LaunchCurves(this.context, launch);
    this.launches.set(launch.launch, curves);
    return curves;
  }
}
