import { createHash } from 'node:crypto';
import test from 'ava';
import { blake3Hex } from '../../../../dist/proofs/chain.js';
import { layOutCheckpoint } from '../../../../dist/recipes/campaign/formats/checkpoint.js';
import { matrixLengths } from '../../../../dist/recipes/campaign/rules/tensors.js';

function filled(shard, state) {
  const bytes = Buffer.concat([shard.header], shard.bytes);
  for (const { array, start, count, offset } of shard.ranges) {
    state[array]
      .slice(start, start + count)
      .forEach((value, index) => bytes.writeFloatLE(value, offset + 4 * index));
  }
  return bytes;
}

test("a checkpoint in two shards has upstream's bytes", (t) => {
  const state = { masters: [1, 2, 3, 4, 5], m: [6, 7, 8, 9, 10], v: [11, 12, 13, 14, 15] };

  const { manifest, shards } = layOutCheckpoint({ step: 7, shards: 2, lengths: [2, 3] });

  t.deepEqual(
    shards.map(({ name }) => name),
    ['step_7_shard_0000.tdcp', 'step_7_shard_0001.tdcp'],
  );
  t.deepEqual([manifest.contents, ...shards.map((shard) => filled(shard, state))].map(blake3Hex), [
    '21d8c22330dcd639c613eb9150cdfa963afc11cecf94162176397e4e92722628',
    '76fe476951e6ee942bc6d96a8c9c1196456dad10cda07a69fbc4833888415373',
    'd4a047e13f9e3c403c4435c609542a5d802372915e09277029fd030f9fa7b815',
  ]);
});

test("the manifest of SmolLM2-1.7B is upstream's published one", (t) => {
  const model = { layers: 24, hidden: 2048, heads: 32, kv_heads: 32, head_dim: 64, intermediate: 8192 };
  const lengths = matrixLengths({ ...model, vocab: 49152, tied_head: true });

  const { manifest } = layOutCheckpoint({ step: 40, shards: 8, lengths });

  t.is(
    createHash('sha256').update(manifest.contents).digest('hex'),
    '69cc6ac9731c751d0095eaf56529e51caceac371015bfe60a6c1f17d83d1042c',
  );
});

test('any number of shards holds each element once', (t) => {
  for (let count = 1; count <= 9; count++) {
    const { shards } = layOutCheckpoint({ step: 1, shards: count, lengths: [2, 3] });

    const held = shards
      .flatMap(({ ranges }) => ranges.filter(({ array }) => array === 'v'))
      .flatMap((range) => Array.from({ length: range.count }, (_, index) => range.start + index));

    t.deepEqual(held, [0, 1, 2, 3, 4]);
  }
});
