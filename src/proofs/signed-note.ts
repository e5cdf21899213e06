/** C2SP signed notes (c2sp.org/signed-note), with Ed25519 keys in the text forms of Go's `sumdb/note`. */
import { createHash, createPrivateKey, createPublicKey, sign, verify, type KeyObject } from 'node:crypto';

/** A key's first byte says what it signs: a note's text, or that text with a time, as a witness does. */
export const KEY_TYPES = { log: 0x01, witness: 0x04 } as const;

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
  signBytes(message: Uint8Array): Buffer;
}

export interface Verifier {
  readonly name: string;
  readonly id: Buffer;
  /** The 32 bytes of the public key. */
  readonly bytes: Buffer;
  readonly key: KeyObject;
}

function typed(key: Uint8Array, type: number = KEY_TYPES.log): Buffer {
  return Buffer.concat([Buffer.of(type), key]);
}

function keyId(name: string, typedKey: Uint8Array): Buffer {
  return createHash('sha256').update(`${name}\n`).update(typedKey).digest().subarray(0, KEY_ID_BYTES);
}

function splitKey(text: string, type: number): { name: string; id: string; key: Buffer } {
  const [, name, id, encoded] = /^([^\s+]+)\+([0-9a-f]{8})\+([A-Za-z0-9+/]{44})$/.exec(text.trim()) ?? [];
  const bytes = Buffer.from(encoded ?? '', 'base64');
  if (name === undefined || id === undefined) {
    throw new NoteError('the key is not an Ed25519 key of the form NAME+ID+BASE64');
  }
  if (bytes[0] !== type) throw new NoteError(`the key is of type ${String(bytes[0])}, not of type ${type}`);
  return { name, id, key: bytes.subarray(1) };
}

export function signerFromSeed(name: string, seed: Uint8Array): Signer {
  const secret = createPrivateKey({ key: Buffer.concat([PKCS8_PREFIX, seed]), format: 'der', type: 'pkcs8' });
  const publicKey = createPublicKey(secret).export({ format: 'der', type: 'spki' }).subarray(-KEY_BYTES);
  const id = keyId(name, typed(publicKey));
  const label = `${name}+${id.toString('hex')}`;
  const signBytes = (message: Uint8Array): Buffer => sign(null, message, secret);
  return {
    name,
    verifierKey: `${label}+${typed(publicKey).toString('base64')}`,
    signerKey: `${PRIVATE_PREFIX}${label}+${typed(seed).toString('base64')}`,
    signBytes,
    sign: (text) =>
      `${text}\n— ${name} ${Buffer.concat([id, signBytes(Buffer.from(text))]).toString('base64')}\n`,
  };
}

export function parseSigner(signerKey: string): Signer {
  if (!signerKey.startsWith(PRIVATE_PREFIX))
    throw new NoteError(`the key does not start with ${PRIVATE_PREFIX}`);
  const { name, key } = splitKey(signerKey.slice(PRIVATE_PREFIX.length), KEY_TYPES.log);
  return signerFromSeed(name, key);
}

export function parseVerifier(verifierKey: string, type: number = KEY_TYPES.log): Verifier {
  const { name, id, key: bytes } = splitKey(verifierKey, type);
  const expectedId = keyId(name, typed(bytes, type));
  if (expectedId.toString('hex') !== id) throw new NoteError('the key does not match its own id');
  const key = createPublicKey({ key: Buffer.concat([SPKI_PREFIX, bytes]), format: 'der', type: 'spki' });
  return { name, id: expectedId, bytes, key };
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

/** The note's signature lines that claim to be this key's, each with what follows the key's id. */
export function signaturesBy(note: string, verifier: Verifier): { line: string; signature: Buffer }[] {
  const lines = note.slice(unverifiedText(note).length + 1, -1).split('\n');
  if (lines.length > MAX_SIGNATURES) throw new NoteError('it has too many signatures');
  return lines.flatMap((line) => {
    const [, name, encoded] = /^— ([^\s+]+) ([A-Za-z0-9+/]+={0,2})$/.exec(line) ?? [];
    const bytes = Buffer.from(encoded ?? '', 'base64');
    if (bytes.toString('base64') !== encoded) throw new NoteError('it has a malformed signature line');
    const isTheirs = name === verifier.name && bytes.subarray(0, KEY_ID_BYTES).equals(verifier.id);
    return isTheirs ? [{ line, signature: bytes.subarray(KEY_ID_BYTES) }] : [];
  });
}

/** Parsing a key takes as long as checking a signature, and a home's notes nearly all have the same one. */
let lastVerifier: { readonly text: string; readonly verifier: Verifier } | undefined;

/** A note's text, if this key signed it. Signatures by other keys are ignored. */
export function openNote(note: string, verifierKey: string): string {
  if (lastVerifier?.text !== verifierKey)
    lastVerifier = { text: verifierKey, verifier: parseVerifier(verifierKey) };
  const { verifier } = lastVerifier;
  const text = unverifiedText(note);
  const signatures = signaturesBy(note, verifier);
  if (signatures.length === 0) throw new NoteError(`it has no signature by ${verifierKey}`);
  if (!signatures.every(({ signature }) => verify(null, Buffer.from(text), verifier.key, signature))) {
    throw new NoteError('its signature does not match its text');
  }
  return text;
}

/** Runs `check`, and returns the message of the `NoteError` that it throws, if any. */
export function noteProblem(check: () => unknown): string | undefined {
  try {
    check();
    return undefined;
  } catch (error) {
    if (error instanceof NoteError) return error.message;
    throw error;
  }
}
