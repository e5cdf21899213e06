/** Seeded random bytes, and a keyed checksum in place of Ed25519, which costs too much. Nobody here forges. */
import { crc32 } from 'node:zlib';
import { machine } from '../machine.js';

export * from 'node:crypto';

export function randomBytes(count) {
  const bytes = Buffer.allocUnsafe(count);
  for (let index = 0; index < count; index++) bytes[index] = machine.random.between(0, 255);
  return bytes;
}

export const createPrivateKey = ({ key }) => ({ key: key.subarray(-32), export: () => key });
export const createPublicKey = createPrivateKey;
export const sign = (_, message, { key }) => Buffer.allocUnsafe(64).fill(`${crc32(message, crc32(key))} `);
export const verify = (_, message, key, signature) => sign(null, message, key).equals(signature);
