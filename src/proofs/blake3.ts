/* eslint-disable @typescript-eslint/no-restricted-imports -- The choice of implementation cannot change a digest. */
/** BLAKE3 of one value. It uses the `blake3` package, or the prebuilt addon for long inputs and without WebAssembly. */
import { createRequire } from 'node:module';
import { canUseWasm } from '../platform/address-space.js';

type Hash = (bytes: string | Uint8Array) => Uint8Array;

/** WebAssembly copies its input into memory that it never gives back. */
const MAX_WASM_BYTES = 1 << 20;

const require = createRequire(import.meta.url);
type Addon = typeof import('@napi-rs/blake-hash');
let loaded: Addon | undefined;
const addon = (): Addon => (loaded ??= require('@napi-rs/blake-hash') as Addon);

const inAddon: Hash = (bytes) =>
  addon().blake3(
    typeof bytes === 'string' ? bytes : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength),
  );
const inWasm = canUseWasm ? (require('blake3') as { hash: Hash }).hash : inAddon;

/** For an input that comes in parts. */
export function blake3Hasher(): InstanceType<Addon['Blake3Hasher']> {
  return new (addon().Blake3Hasher)();
}

export const blake3: Hash = (bytes) => (bytes.length > MAX_WASM_BYTES ? inAddon : inWasm)(bytes);
