/** A client for c2sp.org/tlog-witness. A head is public once signed, so `verify` can ask as well as the daemon. */
import { errorCode, errorMessage } from '../errors.js';
import { request } from '../platform/http.js';
import { proxyFor } from '../platform/proxy.js';
import { proveConsistency, type SpanHasher } from '../proofs/merkle.js';
import type { Witness } from '../proofs/policy.js';
import { NoteError } from '../proofs/signed-note.js';
import { consistencyProofText, cosignatureOn, type TreeHead } from '../proofs/tree-head.js';

const MAX_REPLY_BYTES = 16_384;
/** Each 409 gives the witness's size. More than a few in a row mean that another client is racing us. */
const MAX_TRIES = 5;
/** A witness on this machine is out of a proxy's reach. */
const LOOPBACK = /^(localhost|127(\.\d+){3}|\[::1\])$/;

export type WitnessAnswer =
  | { readonly is: 'cosigned'; readonly head: TreeHead; readonly at: number }
  /** The witness gave no usable answer. */
  | { readonly is: 'unreachable' | 'refusing'; readonly why: string }
  /** The witness holds a newer head than the anchors do, so there is no head to send it. */
  | { readonly is: 'unmatched'; readonly why: string }
  /** The witness has seen a history that this ledger does not extend. */
  | { readonly is: 'ahead' | 'disagreeing'; readonly why: string };

export interface WitnessedLog {
  /** The newest signed head as of this call, and how many events there are, signed or not. */
  newest(): { readonly head: TreeHead; readonly events: number };
  hasher(): SpanHasher;
}

export interface WitnessRequest {
  readonly head: TreeHead;
  /** The size that the witness is thought to hold. A wrong guess costs one more request. */
  readonly known: number;
  readonly signal: AbortSignal;
}

async function post(
  url: string,
  body: string,
  signal: AbortSignal,
): Promise<[number, string] | WitnessAnswer> {
  try {
    const headers = { 'content-type': 'text/plain;charset=UTF-8' };
    const proxy = LOOPBACK.test(new URL(url).hostname) ? undefined : proxyFor(new URL(url));
    const response = await request(`${url}/add-checkpoint`, { method: 'POST', headers, signal, proxy }, body);
    const chunks: Uint8Array[] = [];
    for await (const chunk of response as AsyncIterable<Uint8Array>) {
      chunks.push(chunk);
      if (Buffer.concat(chunks).length > MAX_REPLY_BYTES)
        return { is: 'refusing', why: 'its reply is too long' };
    }
    return [response.statusCode ?? 0, Buffer.concat(chunks).toString()];
  } catch (error) {
    const why = signal.aborted ? 'it did not answer in time' : (errorCode(error) ?? errorMessage(error));
    return { is: 'unreachable', why };
  }
}

function accepted(witness: Witness, head: TreeHead, lines: string): WitnessAnswer {
  try {
    const cosignature = cosignatureOn(head.note + lines, witness.verifier);
    if (!cosignature) throw new NoteError('it signed with another key than the policy gives for it');
    return {
      is: 'cosigned',
      head: { ...head, note: `${head.note}${cosignature.line}\n` },
      at: cosignature.at,
    };
  } catch (error) {
    if (!(error instanceof NoteError)) throw error;
    return { is: 'refusing', why: `its reply is no cosignature: ${error.message}` };
  }
}

export async function requestCosignature(
  witness: Witness & { readonly url: string },
  log: WitnessedLog,
  question: WitnessRequest,
): Promise<WitnessAnswer> {
  let { head } = question;
  let older = question.known <= head.size ? question.known : 0;
  for (let tries = 0; tries < MAX_TRIES; tries++) {
    const proof = proveConsistency({ older, newer: head.size }, log.hasher());
    const reply = await post(witness.url, consistencyProofText(older, proof, head), question.signal);
    if (!Array.isArray(reply)) return reply;
    const [status, text] = reply;
    if (status === 200) return accepted(witness, head, text);
    if (status === 403 || status === 404) {
      return {
        is: 'refusing',
        why: "it does not know this ledger's key; give its operator `tritium audit key`",
      };
    }
    const held = status === 409 && /^\d{1,15}\n?$/.test(text) ? Number(text) : undefined;
    // Version 1.0.0 of the protocol answers 409, and later ones 422, to another root of the same size.
    if (status === 422 || held === older) {
      return { is: 'disagreeing', why: `the first ${older} events that it cosigned are not this ledger's` };
    }
    if (held === undefined) return { is: 'refusing', why: `it answered with HTTP status ${status}` };
    older = held;
    if (older <= head.size) continue;
    const newest = log.newest();
    if (older > newest.events) {
      return {
        is: 'ahead',
        why: `it has cosigned ${older} events, but the ledger has only ${newest.events}`,
      };
    }
    ({ head } = newest);
    if (older > head.size)
      return {
        is: 'unmatched',
        why: `it has cosigned ${older} events, but the newest anchor has ${head.size}`,
      };
  }
  return { is: 'refusing', why: 'its size kept changing' };
}
