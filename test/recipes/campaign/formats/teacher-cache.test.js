import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { blake3Hex } from '../../../../dist/proofs/chain.js';
import { encodeCacheHeader, snapshotCache } from '../../../../dist/recipes/campaign/formats/teacher-cache.js';
import { refuses, scratchFolder } from '../../../formats/helpers.js';

const HEADER = {
  seqLen: 1,
  vocab: 2,
  windows: 1,
  modelDigest: '01'.repeat(32),
  corpusDigest: '02'.repeat(32),
};
const CACHE = Buffer.concat([encodeCacheHeader(HEADER), Buffer.from(Float32Array.of(0.25, 0.75).buffer)]);

function saved(t, bytes) {
  const path = join(scratchFolder(t), 'teacher.ttpr');
  writeFileSync(path, bytes);
  return path;
}

test("the header has upstream's bytes", (t) => {
  t.is(
    encodeCacheHeader({ ...HEADER, seqLen: 4, vocab: 8, windows: 2 }).toString('hex'),
    `545450520100000004000000080000000200000000000000${'01'.repeat(32)}${'02'.repeat(32)}`,
  );
});

test("a snapshot has upstream's window digest, and ignores the reserved bytes", (t) => {
  t.deepEqual(snapshotCache(saved(t, Buffer.from(CACHE).fill(9, 5, 8)), HEADER), {
    digest: blake3Hex(CACHE),
    windowDigests: ['f50c8fd181be444fe3bb42005e7c5e12f2f68ad6d9549dbdf8000eead343c76a'],
  });
});

for (const [what, bytes, expected, message] of [
  ['cut inside its header', CACHE.subarray(0, 50), {}, /is not a teacher cache/],
  ['of another format', Buffer.from(CACHE).fill(0, 0, 1), {}, /is not a teacher cache/],
  ['of a later version', Buffer.from(CACHE).fill(2, 4, 5), {}, /has version 2/],
  ['of another window length', CACHE, { seqLen: 2 }, /seq_len 1, not 2/],
  ['of another vocabulary', CACHE, { vocab: 3 }, /another model/],
  ['of another model', CACHE, { modelDigest: '03'.repeat(32) }, /another model/],
  ['of a longer corpus', CACHE, { windows: 2 }, /another corpus/],
  ['of another corpus', CACHE, { corpusDigest: '03'.repeat(32) }, /another corpus/],
  ['cut short', CACHE.subarray(0, -1), {}, /is truncated: it has 95 bytes, not 96/],
  ['with a trailer', Buffer.concat([CACHE, Buffer.of(0)]), {}, /is too long/],
]) {
  test(`a cache ${what} is refused`, (t) =>
    refuses(t, () => snapshotCache(saved(t, bytes), { ...HEADER, ...expected }), message));
}
