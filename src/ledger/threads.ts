/** Reads a long ledger on other threads, beside the one that folds its events. */
import { on } from 'node:events';
import { Worker } from 'node:worker_threads';
import { SMALL_CODE_RANGE } from '../platform/address-space.js';
import { TILE_LEAVES } from '../proofs/tiled-tree.js';
import type { HashedTile } from './reader-thread.js';

/** The most tiles that may wait for the fold, which bounds memory. */
const TILES_AHEAD = 8;
/** V8 would let each thread's garbage grow to 48 MB. */
const LIMITS = { ...SMALL_CODE_RANGE, maxYoungGenerationSizeMb: 6 };

export interface StoreLocation {
  readonly ledger: string;
  readonly blobs: string;
}

export type ThreadRequest = 'structure' | { readonly tileAfter: number };

/** Sends `count` requests to a new thread and yields its replies in order. Rethrows the thread's errors. */
async function* askThread(
  place: StoreLocation,
  count: number,
  question: (index: number) => ThreadRequest,
): AsyncGenerator {
  const script = new URL('reader-thread.js', import.meta.url);
  const worker = new Worker(script, { workerData: place, resourceLimits: LIMITS, execArgv: [] });
  const answers = on(worker, 'message');
  let [asked, answered] = [0, 0];
  try {
    for (; answered < count; answered++) {
      while (asked < Math.min(answered + TILES_AHEAD, count)) worker.postMessage(question(asked++));
      yield ((await answers.next()).value as [unknown])[0];
    }
  } finally {
    // Terminate the thread only once it is idle, and so not inside the SQLite addon.
    await settle(answers, asked - answered - 1);
    await worker.terminate();
  }
}

async function settle(answers: AsyncIterator<unknown>, outstanding: number): Promise<void> {
  for (let count = 0; count < outstanding; count++) await answers.next().catch(() => undefined);
}

/** Yields the full tiles between two events, and stops at the first invalid one. `after` must end a tile. */
export async function* hashedTiles(
  place: StoreLocation,
  after: number,
  through: number,
): AsyncGenerator<HashedTile> {
  const count = Math.floor((through - after) / TILE_LEAVES);
  for await (const tile of askThread(place, count, (index) => ({ tileAfter: after + index * TILE_LEAVES }))) {
    if (tile === undefined) return;
    yield tile as HashedTile;
  }
}

/** As `EventStore.structuralProblem`. */
export async function structuralProblem(place: StoreLocation): Promise<string | undefined> {
  for await (const problem of askThread(place, 1, () => 'structure')) return problem as string | undefined;
  return undefined;
}
