/** DSSE envelopes, version 1.0.2. */
import { createHash, verify } from 'node:crypto';
import { parseVerifier, type Signer } from './signed-note.js';

export interface Envelope {
  readonly payload: string;
  readonly payloadType: string;
  readonly signatures: readonly { readonly keyid?: string; readonly sig: string }[];
}

/** The bytes that are signed. */
export function preAuthenticationEncoding(type: string, payload: Buffer): Buffer {
  return Buffer.concat([
    Buffer.from(`DSSEv1 ${Buffer.byteLength(type)} ${type} ${payload.length} `),
    payload,
  ]);
}

/** Returns the key's OpenSSH fingerprint, which Go's DSSE verifier uses as its id. */
function keyIdOf(verifierKey: string): string {
  const wire = Buffer.concat([
    Buffer.from('\0\0\0\x0bssh-ed25519\0\0\0\x20'),
    parseVerifier(verifierKey).bytes,
  ]);
  return `SHA256:${createHash('sha256').update(wire).digest('base64').replace(/=+$/, '')}`;
}

export function sealEnvelope(payloadType: string, payload: Buffer, signer: Signer): Envelope {
  const sig = signer.signBytes(preAuthenticationEncoding(payloadType, payload)).toString('base64');
  const signatures = [{ keyid: keyIdOf(signer.verifierKey), sig }];
  return { payload: payload.toString('base64'), payloadType, signatures };
}

/** Returns the payload if this key signed it with this payload type. */
export function openEnvelope(
  envelope: Envelope,
  payloadType: string,
  verifierKey: string,
): Buffer | undefined {
  const payload = Buffer.from(envelope.payload, 'base64');
  const signed = preAuthenticationEncoding(payloadType, payload);
  const { key } = parseVerifier(verifierKey);
  const isSigned = envelope.signatures.some(({ sig }) =>
    verify(null, signed, key, Buffer.from(sig, 'base64')),
  );
  return isSigned && envelope.payloadType === payloadType ? payload : undefined;
}
