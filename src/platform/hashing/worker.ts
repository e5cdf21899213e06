/** The worker thread that `workers.ts` starts. */
import { parentPort } from 'node:worker_threads';
import { readDigest, type DigestRequest } from './digest.js';

parentPort?.on('message', (order: DigestRequest) => {
  // A rejection ends the thread, and reaches whoever started it.
  void readDigest(order).then((reading) => parentPort?.postMessage(reading));
});
