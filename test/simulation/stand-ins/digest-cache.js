/** A cache that forgets at once. */
export * from '../../../dist/platform/hashing/digest-cache.js';

export class DigestCache {
  get() {}
  remember() {}
  save() {}
  close() {}
}
