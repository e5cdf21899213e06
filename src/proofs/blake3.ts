/* eslint-disable @typescript-eslint/no-restricted-imports -- The choice of implementation cannot change a digest. */
/** BLAKE3 for short inputs. It uses the `blake3` package, or the prebuilt addon where WebAssembly is unavailable. */
import { createRequire } from 'node:module';
import { canUseWasm } from '../platform/address-space.js';

type Hash = (bytes: string | Uint8Array) => Uint8Array;

function load(): Hash {
  const require = createRequire(import.meta.url);
  if (canUseWasm) return (require('blake3') as { hash: Hash }).hash;
  const { blake3 } = require('@napi-rs/blake-hash') as typeof import('@napi-rs/blake-hash');
  return (bytes) =>
    blake3(typeof bytes === 'string' ? bytes : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength));
}

export const blake3: Hash = load();
