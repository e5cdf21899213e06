/** C2SP signed notes (c2sp.org/signed-note), with Ed25519 keys in the text forms of Go's `sumdb/note`. */
import { createHash, createPrivateKey, createPublicKey, sign, verify, type KeyObject } from 'node:crypto';

const ED25519 = 0x01;
const KEY_BYTES = 32;
const KEY_ID_BYTES = 4;
const MAX_SIGNATURES = 100;
const PKCS8_PREFIX = Buffer.from('302e020100300506032b657004220420', 'hex');
const SPKI_PREFIX = Buffer.from('302a300506032b6570032100', 'hex');
const PRIVATE_PREFIX = 'PRIVATE+KEY+';

export class NoteError extends Error {}

export interface Signer {
  readonly name: string;
  readonly verifierKey: string;
  /** The secret, as it is stored. */
  readonly signerKey: string;
  /** The text must end in a newline. */
  sign(text: string): string;
}

function typed(key: Uint8Array): Buffer {
  return Buffer.concat([Buffer.of(ED25519), key]);
}

function keyId(name: string, publicKey: Uint8Array): Buffer {
  return createHash('sha256').update(`${name}\n`).update(typed(publicKey)).digest().subarray(0, KEY_ID_BYTES);
}

function splitKey(text: string): { name: string; id: string; key: Buffer } {
  const [, name, id, encoded] = /^([^\s+]+)\+([0-9a-f]{8})\+([A-Za-z0-9+/]{44})$/.exec(text.trim()) ?? [];
  const bytes = Buffer.from(encoded ?? '', 'base64');
  if (name === undefined || id === undefined || bytes[0] !== ED25519 || bytes.length !== KEY_BYTES + 1) {
    throw new NoteError('the key is not an Ed25519 key of the form NAME+ID+BASE64');
  }
  return { name, id, key: bytes.subarray(1) };
}

export function signerFromSeed(name: string, seed: Uint8Array): Signer {
  const secret = createPrivateKey({ key: Buffer.concat([PKCS8_PREFIX, seed]), format: 'der', type: 'pkcs8' });
  const publicKey = createPublicKey(secret).export({ format: 'der', type: 'spki' }).subarray(-KEY_BYTES);
  const id = keyId(name, publicKey);
  const label = `${name}+${id.toString('hex')}`;
  return {
    name,
    verifierKey: `${label}+${typed(publicKey).toString('base64')}`,
    signerKey: `${PRIVATE_PREFIX}${label}+${typed(seed).toString('base64')}`,
    sign(text) {
      const signature = Buffer.concat([id, sign(null, Buffer.from(text), secret)]);
      return `${text}\n— ${name} ${signature.toString('base64')}\n`;
    },
  };
}

export function parseSigner(signerKey: string): Signer {
  if (!signerKey.startsWith(PRIVATE_PREFIX))
    throw new NoteError(`the key does not start with ${PRIVATE_PREFIX}`);
  const { name, key } = splitKey(signerKey.slice(PRIVATE_PREFIX.length));
  return signerFromSeed(name, key);
}

function parseVerifier(verifierKey: string): { name: string; id: Buffer; key: KeyObject } {
  const { name, id, key } = splitKey(verifierKey);
  const expectedId = keyId(name, key);
  if (expectedId.toString('hex') !== id) throw new NoteError('the key does not match its own id');
  const der = Buffer.concat([SPKI_PREFIX, key]);
  return { name, id: expectedId, key: createPublicKey({ key: der, format: 'der', type: 'spki' }) };
}

/** A note's text, with no signature checked. */
export function unverifiedText(note: string): string {
  const split = note.lastIndexOf('\n\n');
  // eslint-disable-next-line no-control-regex -- the format bars these characters
  if (split < 0 || !note.endsWith('\n') || /[\x00-\x09\x0b-\x1f]/.test(note)) {
    throw new NoteError('it is not a signed note');
  }
  return note.slice(0, split + 1);
}

/** A note's text, if this key signed it. Signatures by other keys are passed over. */
export function openNote(note: string, verifierKey: string): string {
  const verifier = parseVerifier(verifierKey);
  const text = unverifiedText(note);
  const lines = note.slice(text.length + 1, -1).split('\n');
  if (lines.length > MAX_SIGNATURES) throw new NoteError('it has too many signatures');
  let signed = false;
  for (const line of lines) {
    const [, name, encoded] = /^— ([^\s+]+) ([A-Za-z0-9+/]+={0,2})$/.exec(line) ?? [];
    if (encoded === undefined) throw new NoteError('it has a malformed signature line');
    const bytes = Buffer.from(encoded, 'base64');
    if (name !== verifier.name || !bytes.subarray(0, KEY_ID_BYTES).equals(verifier.id)) continue;
    if (!verify(null, Buffer.from(text), verifier.key, bytes.subarray(KEY_ID_BYTES))) {
      throw new NoteError('its signature does not match its text');
    }
    signed = true;
  }
  if (!signed) throw new NoteError(`it has no signature by ${verifierKey}`);
  return text;
}
