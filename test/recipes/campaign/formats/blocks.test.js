// The block types that the gguf package lacks. test/slow/recipes/campaign/blocks/ checks the others against it.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { rowValues } from '../../../../dist/recipes/campaign/formats/blocks/encoding.js';
import { blockCodec } from '../../../../dist/recipes/campaign/formats/blocks/packing.js';
import { blockType } from '../../../../dist/recipes/campaign/rules/blocks/types.js';

const CASES = JSON.parse(readFileSync(join(import.meta.dirname, '../fixtures/newer-types.json'), 'utf8'));

for (const name of ['Q1_0', 'Q2_0']) {
  test(`${name} has the values that llama.cpp gives its bytes, and packs back to those bytes`, (t) => {
    const { packed, values } = CASES[name];
    const type = blockType(name);
    const codec = blockCodec(type);

    const row = codec.unpack(Buffer.from(packed, 'hex'));

    t.deepEqual(Array.from(rowValues(type.grid, row)), values);
    t.is(codec.pack(row, values.length).toString('hex'), packed);
  });
}
