import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { matrixWeights, vectorWeights } from '../../../../dist/recipes/campaign/export/weights.js';
import { readArtifact } from '../../../../dist/recipes/campaign/formats/artifact/read.js';
import { matricesOf, vectorsOf } from '../../../../dist/recipes/campaign/rules/tensors.js';
import { refuses, scratchFolder } from '../../../formats/helpers.js';
import { FIXTURES } from '../campaign-folder.js';
import { writeLadderArtifact } from '../ladder-artifact.js';

const EMBEDDING = 'model.embed_tokens.weight';
const [ROWS, COLS] = [53, 24];

async function readLadderContents(t, family, texts = {}) {
  const folder = scratchFolder(t);
  cpSync(join(FIXTURES, family), folder, { recursive: true });
  for (const [name, text] of Object.entries(texts)) writeFileSync(join(folder, name), text);
  const path = join(folder, 'model.gguf');
  return { path, values: await writeLadderArtifact(folder, path) };
}

async function readValues(path) {
  const artifact = await readArtifact(path);
  const rowsOf = (matrix) => [...matrixWeights(artifact, matrix).values()].flatMap((row) => [...row]);
  return Object.fromEntries([
    ...matricesOf(artifact.dimensions).map((matrix) => [matrix.name, Float32Array.from(rowsOf(matrix))]),
    ...vectorsOf(artifact.dimensions).map((vector) => [vector.name, vectorWeights(artifact, vector)]),
  ]);
}

for (const family of ['llama', 'qwen2', 'qwen3']) {
  test(`a ${family} ladder is read back with its levels, trained norms and frozen vectors`, async (t) => {
    const { path, values } = await readLadderContents(t, family);
    t.deepEqual(await readValues(path), values);
  });
}

test('tensor bytes count planes, scales and norms, and neither the header nor padding', async (t) => {
  const { path } = await readLadderContents(t, 'llama');
  // Rows have 1, 2, 3 and 4 planes in turn: 5, 10, 15 and 20 bytes for 24 columns, and 8, 15, 23 and 30 for 37.
  const [four24, four37] = [12 + 50, 12 + 76];
  const layer = (6 + 2 + 2 + 6) * four24 + 2 * (9 * four24 + 8) + 6 * four37;

  t.like(await readArtifact(path), {
    tensorBytes: 13 * four24 + 8 + 2 * layer + 5 * 24 * 4,
    tokenizer: undefined,
  });
});

test('the tokenizer comes back as it went in, at any size', async (t) => {
  const texts = {
    'tokenizer.json': `"${'a\ufeff😀\ufeff\ufeff'.repeat(40_000)}"`,
    'chat_template.jinja': '',
  };
  const { path } = await readLadderContents(t, 'llama', texts);

  t.deepEqual((await readArtifact(path)).tokenizer.texts, texts);
});

test('a tokenizer whose last piece lies across the two millionth byte comes back whole', async (t) => {
  const texts = { 'tokenizer.json': 'a'.repeat(62 * 32_768) };
  const { path } = await readLadderContents(t, 'llama', texts);

  t.true((await readArtifact(path)).tokenizer.texts['tokenizer.json'] === texts['tokenizer.json']);
});

const set = (at, byte) => (bytes, start) => bytes.fill(byte, start + at, start + at + 1);

for (const [what, edit, message] of [
  ['no planes in a row', set(2, 0), /damaged in row 2 of model\.embed_tokens/],
  ['five planes in a row', set(2, 5), /damaged in row 2/],
  ['planes that need other bytes', (bytes, start) => bytes.fill(4, start, start + ROWS), /does not agree/],
  ['an infinite scale', set(ROWS + 3, 0x7c), /damaged in row 1/],
  ['a byte that is no five trits', set(3 * ROWS, 243), /damaged in row 0/],
  ['a digit beyond the last column', set(3 * ROWS + Math.floor(COLS / 5), 81), /damaged in row 0/],
  ['half of its tensors', (bytes, start) => bytes.subarray(0, start + 2000), /is truncated/],
  ['a missing last byte', (bytes) => bytes.subarray(0, -1), /is truncated/],
  ['other salt_planes', (bytes) => set(15, 3)(bytes, bytes.indexOf('salt_planes')), /salt_planes of 3/],
]) {
  test(`a ladder with ${what} is refused`, async (t) => {
    const { path } = await readLadderContents(t, 'llama');
    writeFileSync(path, edit(readFileSync(path), (await readArtifact(path)).tensors[EMBEDDING].offset));

    await refuses(t, () => readValues(path), message);
  });
}
