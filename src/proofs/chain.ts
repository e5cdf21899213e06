/** The hash chain: each event's body contains the BLAKE3 hash of the previous body. */
import { TritiumError } from '../errors.js';
import type { LedgerEvent } from '../events/vocabulary.js';
import { blake3 } from './blake3.js';

export const NO_PREVIOUS_HASH = '0'.repeat(64);
export const MAX_BODY_BYTES = 65_535;

/** The newest event of a ledger. An empty one has seq 0. */
export interface Head {
  readonly seq: number;
  readonly hash: string;
}

export const EMPTY_HEAD: Head = { seq: 0, hash: NO_PREVIOUS_HASH };

// Reused for hex encoding: V8 keeps a new small Buffer on its heap, and moving it off costs as much as hashing an event.
const printed = Buffer.allocUnsafeSlow(32);

export function blake3Hex(bytes: string | Uint8Array): string {
  printed.set(blake3(bytes));
  return printed.toString('hex');
}

/** Returns a digest in the form that events use: `blake3:HEX`. */
export function digestOf(bytes: string | Uint8Array): string {
  return `blake3:${blake3Hex(bytes)}`;
}

/** Returns a digest's hex, without the `algorithm:` prefix. */
export function bareHex(digest: string): string {
  return digest.slice(digest.indexOf(':') + 1);
}

/** A row of the `events` table, as stored. */
export interface StoredEvent {
  readonly seq: number;
  readonly body: Buffer;
  readonly hash: string;
}

export class AlteredEvent extends TritiumError {
  constructor(
    readonly seq: number,
    readonly finding: string,
  ) {
    const brief = `event ${seq} of the ledger was altered: ${finding}`;
    const remedy = 'restore ledger.db from its newest backup, or run `tritium recover --reason TEXT`';
    super('altered', `${brief}; ${remedy}`, { brief });
  }
}

export function alteredEvent(seq: number, finding: string): AlteredEvent {
  return new AlteredEvent(seq, finding);
}

/** Parses a row's event. Throws unless the row matches its hash and follows `head`. */
export function followChain(head: Head, row: StoredEvent): LedgerEvent {
  const seq = head.seq + 1;
  if (row.seq !== seq) throw alteredEvent(seq, `it is missing, and the next row is ${row.seq}`);
  if (blake3Hex(row.body) !== row.hash) throw alteredEvent(seq, 'its body does not match its hash');
  return followLink(head, row.body);
}

/** Parses an event's body. Throws unless it links to `head`. */
export function followLink(head: Head, body: Buffer | string): LedgerEvent {
  const seq = head.seq + 1;
  let event: LedgerEvent | null;
  try {
    event = JSON.parse(body.toString()) as LedgerEvent | null;
  } catch {
    throw alteredEvent(seq, 'its body is not JSON');
  }
  if (event?.seq !== seq) throw alteredEvent(seq, 'its body belongs at another place in the ledger');
  if (event.prev !== head.hash) {
    throw alteredEvent(Math.max(head.seq, 1), `its hash is not the one that event ${seq} names`);
  }
  return event;
}
