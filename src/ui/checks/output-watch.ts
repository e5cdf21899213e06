/** Keeps checking the outputs of the runs whose pages are open, since no daemon may be running, and one watches only the newest. */
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { errorCode, expectedFailure } from '../../errors.js';
import { openAttempt, ownsItsFiles, type RunState } from '../../projections/run/state.js';
import type { ChangedOutput } from '../api.js';
import type { Follower } from '../reading/follower.js';
import { changedOutputs } from './changed-outputs.js';
import type { Verifications } from './verifications.js';

const MIN_REST_MS = 1000;
/** A check is followed by a rest this many times as long, so that an output of many files costs little. */
const REST_FACTOR = 50;
/** An open page asks again each minute. */
const WATCHED_MS = 70_000;

interface Watched {
  /** What the result depends on, apart from the disk. */
  readonly basis: string;
  changed: ChangedOutput[];
  askedAt: number;
}

export class OutputWatch {
  private readonly watched = new Map<string, Watched>();

  constructor(
    private readonly ledger: Follower,
    private readonly verifications: Verifications,
    private readonly onChange: (run: string) => void,
  ) {}

  /** Returns what the last check found, which at first is nothing. `sealedAt` has the time of each stage's seal. */
  of(run: RunState, sealedAt: ReadonlyMap<string, number>): ChangedOutput[] {
    // A later run may have moved or replaced the files of a superseded one.
    if (!ownsItsFiles(run) || (openAttempt(run) && this.ledger.hasDaemon())) return [];
    const basis = this.basisOf(run);
    let watched = this.watched.get(run.id);
    if (watched?.basis !== basis) {
      this.watched.set(run.id, (watched = { basis, changed: [], askedAt: performance.now() }));
      void this.watch(run, sealedAt, watched);
    }
    watched.askedAt = performance.now();
    return watched.changed;
  }

  close(): void {
    this.watched.clear();
  }

  private basisOf(run: RunState): string {
    return [this.ledger.epoch, run.events, this.verifications.intactAt(run)].join();
  }

  private async watch(run: RunState, sealedAt: ReadonlyMap<string, number>, watched: Watched): Promise<void> {
    const { ledger, verifications } = this;
    const read = new Map<string, string>();
    const intactAt = (stage: string): number =>
      Math.max(sealedAt.get(stage) ?? 0, verifications.intactAt(run));
    const isCurrent = (): boolean =>
      this.watched.get(run.id) === watched && watched.basis === this.basisOf(run);
    try {
      while (isCurrent() && performance.now() - watched.askedAt < WATCHED_MS) {
        const began = performance.now();
        const changed = await changedOutputs({ run, blobs: ledger.store.blobs, intactAt, read });
        if (!isCurrent()) break;
        if (!isDeepStrictEqual(changed, watched.changed)) {
          watched.changed = changed;
          if (changed.length > 0) verifications.withdraw(run);
          this.onChange(run.id);
        }
        await sleep(Math.max(MIN_REST_MS, REST_FACTOR * (performance.now() - began)), null, { ref: false });
      }
    } catch (error) {
      // Verify reports a file that cannot be read.
      if (!expectedFailure(error) && errorCode(error) === undefined) console.error(error);
    }
    if (this.watched.get(run.id) === watched) this.watched.delete(run.id);
  }
}
