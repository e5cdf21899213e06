import { createHash, generateKeyPairSync } from 'node:crypto';

/** A witness's verifier key, as c2sp.org/tlog-cosignature gives it. */
export function witnessKey(name, publicKey = randomPublicKey()) {
  const typed = Buffer.concat([Buffer.of(4), publicKey]);
  const id = createHash('sha256').update(`${name}\n`).update(typed).digest('hex').slice(0, 8);
  return `${name}+${id}+${typed.toString('base64')}`;
}

function randomPublicKey() {
  return generateKeyPairSync('ed25519').publicKey.export({ format: 'der', type: 'spki' }).subarray(-32);
}
