/** The hash chain: each event's body names the BLAKE3 of the body before it. */
import blake3 from 'blake3';

export const NO_PREVIOUS_HASH = '0'.repeat(64);
export const MAX_BODY_BYTES = 65_535;

/** The newest event of a ledger. An empty one has seq 0. */
export interface Head {
  readonly seq: number;
  readonly hash: string;
}

export const EMPTY_HEAD: Head = { seq: 0, hash: NO_PREVIOUS_HASH };

export function blake3Hex(bytes: string | Uint8Array): string {
  return blake3.hash(bytes).toString('hex');
}

/** A digest as events name it. */
export function digestOf(bytes: string | Uint8Array): string {
  return `blake3:${blake3Hex(bytes)}`;
}
