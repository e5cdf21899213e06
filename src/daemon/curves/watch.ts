/** Gives curves and progress to stages that report none: from their TensorBoard event files first, and else from their logs. */
import { policyOf } from '../../projections/run/policy.js';
import { isQueued, openLaunches, type Launch } from '../../projections/run/state.js';
import type { RunContext } from '../context.js';
import { ledgerMask } from '../secrets.js';
import { drainSpool, giveWay } from '../spool/backlog.js';
import { readSpool } from '../spool/reader.js';
import { EventFileReader } from './event-files.js';
import { LogReader } from './log.js';

/** A young launch is polled at nearly each turn of its runner, and a long one less often, to keep the ledger small. */
const MIN_POLL_MS = 900;
const MAX_POLL_MS = 5000;
const POLLS_PER_AGE = 100;

class LaunchCurves {
  private readonly eventFiles: EventFileReader;
  private readonly log: LogReader;
  private readonly sinceMs: number;
  private polledMs: number;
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
    const intervalMs = Math.min(MAX_POLL_MS, Math.max(MIN_POLL_MS, (now - this.sinceMs) / POLLS_PER_AGE));
    const isPoll = now - this.polledMs >= intervalMs;
    if (!isPoll && !this.hasBacklog) return false;
    // What the stage has reported itself decides what is taken from elsewhere.
    readSpool(this.context, this.launch, false);
    if (isPoll) {
      this.polledMs = now;
      this.eventFiles.search.poll();
      this.eventFiles.poll(false);
      this.log.poll(this.eventFiles.isInUse);
    }
    return (this.hasBacklog = await this.read(false));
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

  private async read(ended: boolean): Promise<boolean> {
    const { eventFiles, log } = this;
    const { own } = this.launch;
    const mask = ledgerMask(this.context);
    const wantsProgress = !own.progress && !log.hasProgress && !ended;
    // The log gives only what the event files do not, so they are read first.
    return (await eventFiles.read({ ended, wantsProgress, mask })) || log.read(ended, mask);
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
