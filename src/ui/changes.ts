/** Tells open pages what has changed, by server-sent events. One poll serves them all, and none runs without a page. */
import type { ServerResponse } from 'node:http';
import { errorMessage } from '../errors.js';
import { liveStatus } from '../ledger/lookup.js';
import { statIfPresent } from '../platform/files/paths.js';
import { launchFiles } from '../platform/run-folder.js';
import { openAttempt, type RunState } from '../projections/run/state.js';
import { HEARTBEAT_MS, type Change } from './api.js';
import type { Follower } from './reading/follower.js';

const POLL_MS = 250;
/** How often the time that a running run has spent is shown anew. */
const CLOCK_MS = 1000;
const RECONNECT_MS = 1000;
const MAX_NAMED_RUNS = 200;

export class Changes {
  private readonly pages = new Set<ServerResponse>();
  private readonly changed = new Set<string>();
  /** What each run and the home looked like at the last poll. */
  private looks = new Map<string, string>();
  private homeLook = '';
  private head = -1;
  private sentAt = 0;
  private daemon = false;
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly ledger: Follower) {}

  /** Notes a change that the ledger does not show. */
  readonly note = (run: string): void => void this.changed.add(run);

  /** The first message names every run, since the page may have missed changes before it connected. */
  add(page: ServerResponse): void {
    if (this.pages.size === 0) this.poll();
    page.writeHead(200, { 'content-type': 'text/event-stream', 'x-accel-buffering': 'no' });
    page.write(`retry: ${RECONNECT_MS}\n\n`);
    this.pages.add(page);
    this.send('all', [page]);
    this.timer ??= setInterval(() => this.poll(), POLL_MS);
    page.once('close', () => {
      this.pages.delete(page);
      if (this.pages.size > 0) return;
      clearInterval(this.timer);
      this.timer = undefined;
    });
  }

  private poll(): void {
    let look: string;
    try {
      this.ledger.refresh();
      this.daemon = this.ledger.hasDaemon();
      this.findChangedRuns();
      look = JSON.stringify([this.ledger.epoch, this.ledger.problem, this.daemon]);
    } catch (error) {
      // The pages then ask, and are told why.
      look = errorMessage(error);
    }
    const runs = look !== this.homeLook || this.changed.size > MAX_NAMED_RUNS ? 'all' : [...this.changed];
    this.homeLook = look;
    this.changed.clear();
    if (runs.length === 0 && performance.now() - this.sentAt < HEARTBEAT_MS - 2 * POLL_MS) return;
    this.sentAt = performance.now();
    this.send(runs, this.pages);
  }

  private findChangedRuns(): void {
    const { ledger, changed } = this;
    const [after, through] = [this.head, (this.head = ledger.head())];
    // With no page open there is no one to tell, and the first page is told of every run.
    if (this.pages.size > 0 && through > after)
      for (const id of ledger.store.runsWithin({ after, through })) changed.add(id);
    const open = ledger.state.runs.active().filter((run) => openAttempt(run) ?? run.launches.size > 0);
    const looks = new Map(open.map((run) => [run.id, this.lookOf(run)]));
    for (const [id, look] of looks) if (look !== this.looks.get(id)) changed.add(id);
    this.looks = looks;
  }

  /** What can change about an unfinished run without an event: what is alive of it, its logs, and its clock. */
  private lookOf(run: RunState): string {
    const { state, unattended, stages } = liveStatus(this.ledger.home, run);
    const logs = [...run.launches.keys()].map((launch) => statIfPresent(launchFiles(run, launch).log)?.size);
    const clock = state === 'running' && Math.floor(performance.now() / CLOCK_MS);
    return [state, unattended, clock, ...stages.map((stage) => stage.state), ...logs].join();
  }

  private send(runs: Change['runs'], pages: Iterable<ServerResponse>): void {
    const message = `data: ${JSON.stringify({ runs, daemon: this.daemon } satisfies Change)}\n\n`;
    for (const page of pages) {
      // A page that has stopped reading starts afresh when it reconnects.
      if (page.writableNeedDrain) page.destroy();
      else page.write(message);
    }
  }
}
