import { mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import test from 'ava';
import { parseStamps } from '../../dist/daemon/integrity/stamps.js';
import { Blobs } from '../../dist/ledger/blobs.js';
import { jsonPieces } from '../../dist/platform/json-pieces.js';
import { PackedList, PathMap } from '../../dist/platform/packed.js';
import { digestOf } from '../../dist/proofs/chain.js';
import { flipByte } from '../support/plans.js';

/** Names that sort around a slash, or look like the JSON between two items. */
const AWKWARD = ['', '.txt', '-1', '/x', '\0e9', 'é', '],[', '"],["', ',{"digest":"', '},{'];
const paths = (count) => Array.from({ length: count }, (_, n) => `${Math.floor(n / 10)}${AWKWARD[n % 10]}`);

test('a packed list gives back its items, and their pieces make up their JSON, at every length around a block', (t) => {
  for (const length of [0, 1, 511, 512, 513, 1024, 1025]) {
    const [items, list] = [paths(length), new PackedList()];
    for (const path of items) list.push({ path, inode: 2n ** 63n });
    t.is(list.length, length);
    t.true([...list].every(({ inode }) => inode === 2n ** 63n));
    t.is([...jsonPieces([...list].map(({ path }) => path))].join(''), JSON.stringify(items));
  }
});

test('a path map agrees with a Map, in whatever order it is filled and changed', (t) => {
  const all = paths(1600);
  const scattered = all.map((_, n) => all[(n * 617) % all.length]);
  for (const order of [all.toSorted(), all.toSorted().reverse(), scattered]) {
    const [ours, plain] = [new PathMap(), new Map()];
    const sets = [...order.filter((_, n) => n % 7), ...scattered.slice(0, 100)];
    for (const [n, path] of sets.entries()) for (const map of [ours, plain]) map.set(path, n);
    const view = (map) =>
      JSON.stringify([
        map.size,
        [...map].sort(),
        all.toSorted().map((path) => [map.has(path), map.get(path)]),
      ]);
    t.is(view(ours), view(plain));
  }
});

test('stamps are read whole, wherever a chunk ends', (t) => {
  const stamps = paths(10).flatMap((path) => [
    [path, '1:2:3:4', 1],
    [path, ['1', '2', '3', false]],
  ]);
  const bytes = Buffer.from(JSON.stringify(stamps));
  for (let cut = 0; cut <= bytes.length; cut++)
    t.is(JSON.stringify([...parseStamps([bytes.subarray(0, cut), bytes.subarray(cut)])]), bytes.toString());
});

test('a long listing is stored and read in parts, and none of it is given once it is altered', (t) => {
  const blobs = new Blobs(mkdtempSync(join(tmpdir(), 'tritium-blobs-')));
  t.teardown(() => rmSync(blobs.folder, { recursive: true }));
  const files = paths(5000).map((path) => ({ digest: `blake3:${'0'.repeat(64)}`, path }));
  const text = JSON.stringify(files);
  const digest = blobs.putPieces(digestOf(text), jsonPieces(files));
  t.true([...blobs.chunks(digest)].length > 1);
  t.true(blobs.text(digest) === text && JSON.stringify([...blobs.listing(digest)]) === text);
  flipByte(join(blobs.folder, readdirSync(blobs.folder)[0]));
  t.throws(() => blobs.listing(digest), { message: /the blob .* was altered/ });
});
