/** Hashes large files side by side, and off the thread that serves every other run. */
import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { Worker } from 'node:worker_threads';
import { SMALL_CODE_RANGE } from '../address-space.js';
import type { DigestRequest, TimedDigest } from './digest.js';

/** More would outrun any disk, and take the processor from stages. */
const MAX_THREADS = 8;

/** Like `readDigest`, for many files. The threads end with the call. */
export async function readDigests(orders: readonly DigestRequest[]): Promise<(TimedDigest | undefined)[]> {
  if (orders.length === 0) return [];
  const readings: (TimedDigest | undefined)[] = [];
  const waiting = [...orders.entries()];
  const work = async (): Promise<void> => {
    const worker = new Worker(new URL('worker.js', import.meta.url), {
      execArgv: [],
      resourceLimits: SMALL_CODE_RANGE,
    });
    try {
      for (let next; (next = waiting.shift());) {
        worker.postMessage(next[1]);
        [readings[next[0]]] = (await once(worker, 'message')) as [TimedDigest | undefined];
      }
    } finally {
      // After a failure, the other threads need not go on.
      waiting.length = 0;
      await worker.terminate();
    }
  };
  const threads = Math.min(orders.length, availableParallelism(), MAX_THREADS);
  await Promise.all(Array.from({ length: threads }, work));
  return readings;
}
