import { writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import test from 'ava';
import { readWeights } from '../../dist/models/weights.js';
import { safetensorsBytes } from '../recipes/campaign/golden-model.js';
import { refuses, scratchFolder } from '../formats/helpers.js';

const holding = (name) => safetensorsBytes({ [name]: { shape: [2], values: [1, 2] } });
const index = (map) => ({ 'model.safetensors.index.json': JSON.stringify({ weight_map: map }) });
const SHARDS = { '1.safetensors': holding('a'), '2.safetensors': holding('b') };

function read(t, files) {
  const folder = scratchFolder(t);
  for (const [name, bytes] of Object.entries(files)) writeFileSync(join(folder, name), bytes);
  return Object.fromEntries(
    [...readWeights(folder).tensors].map(([name, { path }]) => [name, basename(path)]),
  );
}

test('the file that the config names comes first, then model.safetensors, then an index, then every shard', (t) => {
  const single = { 'model.safetensors': holding('c') };
  const indexed = { ...SHARDS, ...index({ b: '2.safetensors' }) };
  const naming = (file) => ({ 'config.json': JSON.stringify({ transformers_weights: file }) });
  t.deepEqual(read(t, { ...indexed, ...single, ...naming('1.safetensors') }), { a: '1.safetensors' });
  t.deepEqual(read(t, { ...indexed, ...single, ...naming('model.safetensors.index.json') }), {
    b: '2.safetensors',
  });
  t.deepEqual(read(t, { ...indexed, ...single }), { c: 'model.safetensors' });
  t.deepEqual(read(t, indexed), { b: '2.safetensors' });
  t.deepEqual(read(t, SHARDS), { a: '1.safetensors', b: '2.safetensors' });
});

const both = safetensorsBytes({ a: { shape: [1], values: [1] }, b: { shape: [1], values: [2] } });
const overlapping = Buffer.from(both.toString('latin1').replace('[4,8]', '[0,8]'), 'latin1');

for (const [what, files, message] of [
  ['no weights', { 'model.onnx': '' }, /holds no \.safetensors file/],
  [
    'a pickle that transformers would load',
    { ...SHARDS, 'pytorch_model.bin': '' },
    /weights in pytorch_model\.bin/,
  ],
  [
    'two spellings of one tensor',
    { '1.safetensors': holding('a.b'), '2.safetensors': holding('model.a.b') },
    /model\.a\.b is in both .*, as a\.b,/,
  ],
  ['an empty shard', { '1.safetensors': '' }, /1\.safetensors is truncated/],
  [
    'a shard cut in its header',
    { '1.safetensors': holding('a').subarray(0, 20) },
    /truncated inside its header/,
  ],
  [
    'a shard cut in its data',
    { '1.safetensors': holding('a').subarray(0, -1) },
    /1\.safetensors is truncated: /,
  ],
  ['a shard with a trailer', { '1.safetensors': Buffer.concat([both, both]) }, /after its last tensor/],
  ['overlapping tensors', { '1.safetensors': overlapping }, /overlap at b/],
  ['a Git LFS pointer', { '1.safetensors': 'version https://git-lfs' }, /Git LFS pointer/],
  ['a web page for weights', { '1.safetensors': '<!DOCTYPE html>' }, /not a safetensors file/],
  ['a tensor in two shards', { ...SHARDS, '3.safetensors': holding('a') }, /a is in both .*1\.safe.*3\.safe/],
  ['a missing shard', index({ a: '9.safetensors' }), /9\.safetensors is missing/],
  [
    'an index that leads elsewhere',
    index({ a: '../1.safetensors' }),
    /weight_map\.a must name a file in the same/,
  ],
]) {
  test(`a folder with ${what} is refused`, (t) => refuses(t, () => read(t, files), message));
}
