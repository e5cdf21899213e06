/** The environment of a run with `secrets`, as it is kept while an attempt is open. */
import { createCipheriv, createDecipheriv, hkdfSync, randomBytes } from 'node:crypto';
import { readTextIfPresent } from './files/durable.js';
import type { Home } from './home.js';

const CIPHER = 'aes-256-gcm';
const [NONCE_BYTES, TAG_BYTES] = [12, 16];

export interface Secrets {
  /** Every variable is encrypted, since another one may repeat a secret. */
  readonly variables: Record<string, string>;
  /** The values to mask, those of the attempt's earlier submitters included. */
  readonly values: readonly string[];
}

/** Derives the key from the machine's id, since the daemon must resume unattended. It protects copies of the home. */
function keyFor(nonce: Buffer): Buffer {
  const machine = readTextIfPresent('/etc/machine-id') ?? '';
  return Buffer.from(hkdfSync('sha256', `machine ${machine.trim()}`, nonce, 'tritium secrets v1', 32));
}

export function encryptSecrets(secrets: Secrets): string {
  const nonce = randomBytes(NONCE_BYTES);
  const cipher = createCipheriv(CIPHER, keyFor(nonce), nonce);
  const body = Buffer.concat([cipher.update(JSON.stringify(secrets)), cipher.final()]);
  return Buffer.concat([nonce, cipher.getAuthTag(), body]).toString('base64');
}

/** Returns undefined if the text is damaged or was encrypted on another machine. */
export function decryptSecrets(encrypted: string): Secrets | undefined {
  const bytes = Buffer.from(encrypted, 'base64');
  const [nonce, bodyStart] = [bytes.subarray(0, NONCE_BYTES), NONCE_BYTES + TAG_BYTES];
  const key = keyFor(nonce);
  try {
    const decipher = createDecipheriv(CIPHER, key, nonce).setAuthTag(bytes.subarray(NONCE_BYTES, bodyStart));
    const body = Buffer.concat([decipher.update(bytes.subarray(bodyStart)), decipher.final()]);
    return JSON.parse(body.toString()) as Secrets;
  } catch {
    return undefined;
  }
}

/** Returns the values to mask. Call it before reading a log: once there are none, the daemon has erased them there. */
export function secretValues(home: Home, run: string): readonly string[] {
  const encrypted = /,"encrypted":"([^"]+)"\}$/.exec(readTextIfPresent(home.environment(run)) ?? '')?.[1];
  return (encrypted === undefined ? undefined : decryptSecrets(encrypted))?.values ?? [];
}
