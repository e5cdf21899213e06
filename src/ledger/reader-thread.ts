/** The worker thread that `threads.ts` starts. It opens its own connection, and answers requests in order. */
import { isUtf8 } from 'node:buffer';
import { parentPort, workerData } from 'node:worker_threads';
import { errorMessage } from '../errors.js';
import { isPlainlyCanonical } from '../events/canonical-scan.js';
import { blake3 } from '../proofs/blake3.js';
import { completeRoot, HASH_BYTES } from '../proofs/merkle.js';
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
  /** For each body, 1 if it is canonical provided that it is JSON, and 0 if that is still to be checked. */
  readonly canonical: Uint8Array;
}

/** Where each line starts, and then where another would. */
function lineStarts(bytes: Buffer): number[] {
  const starts = [0];
  for (let at = bytes.indexOf(NEWLINE); at >= 0; at = bytes.indexOf(NEWLINE, at + 1)) starts.push(at + 1);
  return [...starts, bytes.length + 1];
}

/** Whether `list` has exactly these digests, in hex and with commas between them. */
function listsDigests(list: string, digests: Buffer): boolean {
  const [hex, digits] = [digests.toString('hex'), 2 * HASH_BYTES];
  const each = Array.from({ length: TILE_LEAVES }, (_, index) =>
    hex.slice(index * digits, (index + 1) * digits),
  );
  return each.join() === list;
}

/** Hashes the tile after event `after`. Returns undefined if it is invalid, so that a plain replay can report why. */
export function hashedTile(store: EventStore, after: number): HashedTile | undefined {
  const { count, bodies, hashes } = store.joinedRows({ after, through: after + TILE_LEAVES });
  if (count !== TILE_LEAVES || bodies === null || hashes === null || !isUtf8(bodies)) return undefined;
  const starts = lineStarts(bodies);
  if (starts.length !== TILE_LEAVES + 1) return undefined;
  const text = bodies.toString();
  const [found, canonical] = [Buffer.alloc(TILE_LEAVES * HASH_BYTES), new Uint8Array(TILE_LEAVES)];
  const bytes = new Uint8Array(bodies.buffer, bodies.byteOffset, bodies.length);
  const root = completeRoot({ start: 0, end: TILE_LEAVES }, (index) => {
    const start = starts[index] ?? 0;
    const end = (starts[index + 1] ?? 0) - 1;
    found.set(blake3(bytes.subarray(start, end)), index * HASH_BYTES);
    canonical[index] = Number(isPlainlyCanonical(bodies, start, end));
    if (index === 0) return Buffer.concat([Buffer.of(0), bytes.subarray(0, end)]);
    // The newline before the body becomes the leaf's prefix, which saves a copy.
    bytes[start - 1] = 0;
    return bytes.subarray(start - 1, end);
  });
  if (!listsDigests(hashes, found)) return undefined;
  // Copy the root, or its whole Buffer pool would be sent to the other thread.
  return { bodies: text, hashes, root: new Uint8Array(root), canonical };
}
