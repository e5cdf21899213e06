/* eslint-disable @typescript-eslint/no-restricted-imports -- Which code computes a digest changes no result. */
/** BLAKE3 of short texts, by the `blake3` package. Where its WebAssembly cannot be had, the prebuilt addon stands in. */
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
