import test from 'ava';
import {
  checkConsistency,
  checkInclusion,
  completeSubtrees,
  leafHash,
  proveConsistency,
  proveInclusion,
  TreeEdge,
} from '../../dist/proofs/merkle.js';
import { TiledTree } from '../../dist/proofs/tiled-tree.js';
import { auditPath, consistencyProof, treeHash } from './reference-tree.js';

const hex = (hashes) => hashes.map((hash) => hash.toString('hex')).join();

function treeOf(size) {
  const leaves = Array.from({ length: size }, (_, index) => Buffer.from(`leaf ${index}`));
  const tree = new TiledTree();
  leaves.forEach((leaf) => tree.append(leafHash(leaf)));
  const reads = [];
  const hashOf = tree.hasher((span) => (reads.push(span), leaves.slice(span.start, span.end).map(leafHash)));
  return { leaves, tree, hashOf, reads };
}

/** The proof with each hash damaged in turn, then one short and one long. */
function spoiled(proof) {
  const damaged = proof.map((_, at) => proof.map((hash, index) => (index === at ? leafHash(hash) : hash)));
  return [...damaged, ...(proof.length > 0 ? [proof.slice(1)] : []), [...proof, Buffer.alloc(32)]];
}

test('every leaf and every older tree is proven at each size up to 33, and no spoiled proof passes', (t) => {
  const { leaves, hashOf } = treeOf(33);
  const wrong = [];
  for (let size = 1; size <= leaves.length; size++) {
    const newer = { size, root: treeHash(leaves.slice(0, size)) };
    for (let index = 0; index < size; index++) {
      const leaf = { index, hash: leafHash(leaves[index]) };
      const older = { size: index + 1, root: treeHash(leaves.slice(0, index + 1)) };
      const inclusion = proveInclusion({ index, size }, hashOf);
      const consistency = proveConsistency({ older: older.size, newer: size }, hashOf);
      const right =
        hex(inclusion) === hex(auditPath(index, leaves.slice(0, size))) &&
        hex(consistency) === hex(consistencyProof(older.size, leaves.slice(0, size))) &&
        checkInclusion(leaf, newer, inclusion) &&
        checkConsistency({ older, newer }, consistency) &&
        !checkConsistency({ older: { ...older, root: leafHash(older.root) }, newer }, consistency) &&
        !spoiled(inclusion).some((proof) => checkInclusion(leaf, newer, proof)) &&
        !spoiled(consistency).some((proof) => checkConsistency({ older, newer }, proof));
      if (!right) wrong.push([index, size]);
    }
  }
  t.deepEqual(wrong, []);
});

for (const size of [0, 1023, 1024, 1025, 3072, 5000]) {
  test(`a tree of ${size} leaves has the reference's root, and grows on after it is stored`, (t) => {
    const { leaves, tree } = treeOf(size);
    t.deepEqual(tree.root(), treeHash(leaves));

    const restored = TiledTree.decode(JSON.parse(JSON.stringify(tree.encode())));
    restored.append(leafHash(Buffer.from('one more')));

    t.deepEqual(restored.root(), treeHash([...leaves, 'one more']));
  });
}

test('a proof across tiles reads the leaves of two tiles at most', (t) => {
  const { leaves, hashOf, reads } = treeOf(5000);

  const proof = proveConsistency({ older: 1500, newer: 4700 }, hashOf);

  t.is(hex(proof), hex(consistencyProof(1500, leaves.slice(0, 4700))));
  t.is(reads.length, 2);
});

test('any stretch of leaves can be replaced by its complete subtrees', (t) => {
  const { leaves, hashOf } = treeOf(21);
  for (let start = 0; start <= 21; start++) {
    for (let end = start; end <= 21; end++) {
      const edge = new TreeEdge();
      leaves.slice(0, start).forEach((leaf) => edge.append(leafHash(leaf)));
      for (const span of completeSubtrees({ start, end })) {
        t.true(edge.accepts(span.end - span.start));
        edge.append(hashOf(span), span.end - span.start);
      }
      leaves.slice(end).forEach((leaf) => edge.append(leafHash(leaf)));
      t.true(edge.root().equals(treeHash(leaves)));
    }
  }
  t.deepEqual(
    [0, 3, 4].filter((width) => new TreeEdge(6).accepts(width)),
    [],
  );
});
