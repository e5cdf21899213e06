/** The worker thread that `workers.ts` starts. */
import { parentPort } from 'node:worker_threads';
import { readDigest, type DigestOrder } from './digest.js';

parentPort?.on('message', (order: DigestOrder) => {
  // A rejection ends the thread, and reaches whoever started it.
  void readDigest(order).then((reading) => parentPort?.postMessage(reading));
});
