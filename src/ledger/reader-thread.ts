/** The worker thread that `threads.ts` starts. It opens its own connection, and answers requests in order. */
import { parentPort, workerData } from 'node:worker_threads';
import { errorMessage } from '../errors.js';
import { Blobs } from './blobs.js';
import { asDamage, connect } from './database.js';
import { EventStore } from './store.js';
import type { Place, Question } from './threads.js';
import { hashedTile, type HashedTile } from './tiles.js';

const { ledger, blobs } = workerData as Place;
const store = new EventStore(connect(ledger, { readonly: true, fileMustExist: true }), new Blobs(blobs));

function answer(question: Question): HashedTile | string | undefined {
  try {
    return question === 'structure' ? store.structuralProblem() : hashedTile(store, question.tileAfter);
  } catch (error) {
    if (asDamage(error, ledger) === error) throw error;
    return question === 'structure' ? errorMessage(error) : undefined;
  }
}

parentPort?.on('message', (question: Question) => parentPort?.postMessage(answer(question)));
