/** The worker thread that `threads.ts` starts. It opens its own connection, and answers requests in order. */
import { isUtf8 } from 'node:buffer';
import { parentPort, workerData } from 'node:worker_threads';
import { errorMessage } from '../errors.js';
import { blake3Hex } from '../proofs/chain.js';
import { leafHash, TreeEdge } from '../proofs/merkle.js';
import { TILE_LEAVES } from '../proofs/tiled-tree.js';
import { Blobs } from './blobs.js';
import { connect, translateCorruption } from './database.js';
import { EventStore } from './store.js';
import type { StoreLocation, ThreadRequest } from './threads.js';

const { ledger, blobs } = workerData as StoreLocation;
const store = new EventStore(connect(ledger, { readonly: true, fileMustExist: true }), new Blobs(blobs));

function answer(question: ThreadRequest): HashedTile | string | undefined {
  try {
    return question === 'structure' ? store.structuralProblem() : hashedTile(store, question.tileAfter);
  } catch (error) {
    if (translateCorruption(error, ledger) === error) throw error;
    return question === 'structure' ? errorMessage(error) : undefined;
  }
}

parentPort?.on('message', (question: ThreadRequest) => parentPort?.postMessage(answer(question)));

/** The part of a replay that needs no state, done a tile of the tree at a time so that another thread can do it. */

const NEWLINE = 0x0a;

/** A full tile's rows, none missing, and each with the hash of its body. */
export interface HashedTile {
  /** Decoded from valid UTF-8, with newlines between them. No canonical body holds one. */
  readonly bodies: string;
  /** In hex, with commas between them. */
  readonly hashes: string;
  readonly root: Uint8Array;
}

function linesOf(bytes: Buffer): Buffer[] {
  const lines: Buffer[] = [];
  for (let start = 0; start <= bytes.length;) {
    const found = bytes.indexOf(NEWLINE, start);
    const end = found < 0 ? bytes.length : found;
    lines.push(bytes.subarray(start, end));
    start = end + 1;
  }
  return lines;
}

/** Hashes the tile after event `after`. Returns undefined if it is invalid, so that a plain replay can report why. */
export function hashedTile(store: EventStore, after: number): HashedTile | undefined {
  const { count, bodies, hashes } = store.joinedRows({ after, through: after + TILE_LEAVES });
  if (count !== TILE_LEAVES || bodies === null || hashes === null || !isUtf8(bodies)) return undefined;
  const lines = linesOf(bodies);
  if (lines.length !== TILE_LEAVES || lines.map(blake3Hex).join() !== hashes) return undefined;
  const tree = new TreeEdge();
  for (const body of lines) tree.append(leafHash(body));
  // Copy the root, or its whole Buffer pool would be sent to the other thread.
  return { bodies: bodies.toString(), hashes, root: new Uint8Array(tree.root()) };
}
