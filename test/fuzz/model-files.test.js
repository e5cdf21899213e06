import assert from 'node:assert/strict';
import { cpSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import ava from 'ava';
import fc from 'fast-check';
import { readHeader } from '../../dist/formats/safetensors.js';
import { createNativeEngine } from '../../dist/recipes/campaign/engine/native.js';
import { matrixWeights, vectorWeights } from '../../dist/recipes/campaign/export/weights.js';
import { readArtifact } from '../../dist/recipes/campaign/formats/artifact/read.js';
import { layOutGguf, readGgufHeader } from '../../dist/recipes/campaign/formats/gguf.js';
import {
  cacheBytes,
  encodeCacheHeader,
  readSampleSettings,
  snapshotCache,
} from '../../dist/recipes/campaign/formats/teacher-cache.js';
import { readModelFolder } from '../../dist/recipes/campaign/model/folder.js';
import { modelSource } from '../../dist/recipes/campaign/model/model.js';
import { matricesOf, matrixLengths, vectorsOf } from '../../dist/recipes/campaign/rules/tensors.js';
import { checkedState, saveCheckpoint } from '../../dist/recipes/campaign/stages/checkpoints.js';
import { stateOf } from '../engine/support/driving.js';
import { generatedSteps } from '../engine/support/models.js';
import { scratchFolder } from '../formats/helpers.js';
import { FIXTURES } from '../recipes/campaign/campaign-folder.js';
import { exportGolden, studentSettings } from '../recipes/campaign/golden-artifact.js';
import { GOLDEN_CONFIG, safetensorsBytes, writeModel } from '../recipes/campaign/golden-model.js';
import { writeLadderArtifact } from '../recipes/campaign/ladder-artifact.js';
import { changed, changes, damage, damaged, holds, place, unlessRefused } from './fuzzing.js';

const test = ava.serial;
const engine = createNativeEngine({ threads: 1 });
const text = fc.string({ unit: 'binary' });
const name = text.filter((key) => !key.startsWith('__'));

async function loadAndScore(model) {
  const loaded = await engine.loadFixed(modelSource(model));
  await loaded.scoreWindow([1, 2, 3]).finally(() => loaded.close());
}

test('safetensors: every tensor is found where it was written', (t) => {
  const path = join(scratchFolder(t), 'model.safetensors');
  const tensor = fc
    .array(fc.integer({ min: -99, max: 99 }))
    .map((values) => ({ shape: [values.length], values }));

  return holds(t, 100, [fc.dictionary(name, tensor)], (tensors) => {
    const bytes = safetensorsBytes(tensors);
    writeFileSync(path, bytes);

    const found = readHeader(path).map(([key, { shape, offset, bytes: length }]) => {
      const values = [...new Float32Array(new Uint8Array(bytes.subarray(offset, offset + length)).buffer)];
      return [key, { shape, values }];
    });

    assert.deepEqual(Object.fromEntries(found), { ...tensors });
  });
});

test('safetensors: a damaged file or config is refused, or the engine can score it', (t) => {
  const folder = writeModel(scratchFolder(t));
  const [weights, config] = [join(folder, 'model.safetensors'), join(folder, 'config.json')];
  const original = readFileSync(weights);
  const end = 8 + original.readUInt32LE();
  const withHeader = (picks) => {
    const json = Buffer.from(JSON.stringify(changed(JSON.parse(original.subarray(8, end)), picks)));
    return Buffer.concat([
      new Uint8Array(BigUint64Array.of(BigInt(json.length)).buffer),
      json,
      original.subarray(end),
    ]);
  };
  const spoiled = fc.oneof(
    damage.map((edits) => [damaged(original, edits), GOLDEN_CONFIG]),
    changes().map((picks) => [withHeader(picks), GOLDEN_CONFIG]),
    damage.map((edits) => [original, damaged(GOLDEN_CONFIG, edits)]),
    changes().map((picks) => [original, JSON.stringify(changed(JSON.parse(GOLDEN_CONFIG), picks))]),
  );

  return holds(t, 300, [spoiled], ([weightBytes, configBytes]) => {
    writeFileSync(weights, weightBytes);
    writeFileSync(config, configBytes);
    return unlessRefused(() => loadAndScore(readModelFolder(folder)));
  });
});

test('GGUF: keys and tensors are read as they were written', (t) => {
  const path = join(scratchFolder(t), 'model.gguf');
  const kept = fc.oneof(text, fc.array(text), fc.nat(), fc.bigInt(0n, 2n ** 64n - 1n));
  const numbers = fc.oneof(fc.boolean(), fc.int32Array(), fc.float32Array());
  const value = fc.oneof(
    fc.oneof(kept, numbers).map((each) => [each, each]),
    fc.float().map((f32) => [{ f32 }, f32]),
  );
  const tensor = fc.record({ name, dimensions: fc.array(fc.nat()), type: fc.nat(200), bytes: fc.nat(1e6) });
  const tensors = fc.uniqueArray(tensor, { selector: (each) => each.name });

  return holds(t, 100, [fc.dictionary(name, value), tensors], (values, written) => {
    const side = (index) => Object.entries(values).map(([key, pair]) => [key, pair[index]]);
    const layout = layOutGguf(Object.fromEntries(side(0)), written);
    writeFileSync(path, layout.header);

    assert.deepEqual(readGgufHeader(path), {
      metadata: new Map(side(1)),
      tensors: new Map(
        layout.tensors.map(({ name, dimensions, type, offset }) => [name, { dimensions, type, offset }]),
      ),
    });
  });
});

async function ladderArtifact(t) {
  const folder = scratchFolder(t);
  cpSync(join(FIXTURES, 'qwen3'), folder, { recursive: true });
  writeFileSync(join(folder, 'tokenizer.json'), '{}');
  const path = join(folder, 'model.gguf');
  await writeLadderArtifact(folder, path);
  return { path };
}

for (const [kind, make] of Object.entries({ absmean: exportGolden, ladder: ladderArtifact })) {
  test(`GGUF: a damaged ${kind} artifact is refused, or can be exported and scored`, async (t) => {
    const { path } = await make(t);
    const original = readFileSync(path);

    await holds(t, 150, [damage, fc.constantFrom(1600, Infinity)], async (edits, reach) => {
      writeFileSync(path, damaged(original, edits, reach));
      const artifact = await unlessRefused(() => readArtifact(path));
      if (!artifact) return;
      await unlessRefused(() => loadAndScore(artifact));
      await unlessRefused(() => [
        matricesOf(artifact.dimensions).map((matrix) => [...matrixWeights(artifact, matrix).values()]),
        vectorsOf(artifact.dimensions).map((vector) => vectorWeights(artifact, vector)),
      ]);
    });
  });
}

test('teacher cache: a sound one is read, and any damage is refused or changes its digest', (t) => {
  const path = join(scratchFolder(t), 'teacher.ttpr');
  const size = fc.integer({ min: 1, max: 6 });
  const digest = fc
    .uint8Array({ minLength: 32, maxLength: 32 })
    .map((bytes) => Buffer.from(bytes).toString('hex'));
  const samples = fc.record({ entries: size, seed: fc.bigInt(0n, 2n ** 64n - 1n).map(String) });
  const header = fc.record({
    ...{ seqLen: size, vocab: size, windows: size, modelDigest: digest, corpusDigest: digest },
    samples: fc.option(samples, { nil: undefined, freq: 2 }),
  });
  // As a campaign does, it takes the file's word for how it was sampled.
  const read = (bytes, expected) => {
    writeFileSync(path, bytes);
    return snapshotCache(path, { ...expected, samples: readSampleSettings(path) });
  };
  const withoutReserved = (bytes) => Buffer.concat([bytes.subarray(0, 5), bytes.subarray(8)]);

  return holds(t, 200, [header, damage, fc.constantFrom(104, Infinity)], async (expected, edits, reach) => {
    const original = Buffer.alloc(cacheBytes(expected), 'probabilities');
    encodeCacheHeader(expected).copy(original);
    const sound = read(original, expected);
    assert.equal(sound.windowDigests.length, expected.windows);
    assert.equal(readSampleSettings(path)?.seed, expected.samples?.seed);

    const spoiled = damaged(original, edits, reach);
    const found = await unlessRefused(() => read(spoiled, expected));

    assert.equal(found?.digest === sound.digest, withoutReserved(spoiled).equals(withoutReserved(original)));
  });
});

test('checkpoint: any number of shards restores the same state, and damage to any file is refused', async (t) => {
  const model = readModelFolder(writeModel(scratchFolder(t)));
  const source = modelSource(model);
  const [trained, resumed] = [
    await engine.loadStudent(source, studentSettings(4)),
    await engine.loadStudent(source, studentSettings(4)),
  ];
  for await (const { loss } of trained.train(generatedSteps(8, 4, 2))) t.true(loss > 0);
  const state = await stateOf(trained, source.architecture);
  const before = process.cwd();
  process.chdir(scratchFolder(t));
  t.teardown(() => process.chdir(before));

  await holds(t, 25, [fc.integer({ min: 1, max: 7 }), place, damage], async (shards, pick, edits) => {
    const shape = { step: 2, shards, lengths: matrixLengths(model.dimensions) };
    const files = await saveCheckpoint(trained, shape);
    const read = () => checkedState({ checkpoints: [{ step: 2, files }] }, shape, { mayRewind: true });
    const ranges = await read();
    await resumed.restore(2, ranges);
    assert.deepEqual(await stateOf(resumed, source.architecture), state);

    const { path } = files[pick % files.length];
    const original = readFileSync(path);
    writeFileSync(path, damaged(original, edits));

    assert.equal((await unlessRefused(read)) !== undefined, readFileSync(path).equals(original));
    // The engine stands on its own too: it never takes a shard that ends early.
    const isShort = ranges.some((range) => statSync(range.path).size < range.offset + 4 * range.count);
    const taken = await unlessRefused(() => resumed.restore(2, ranges).then(() => true));
    assert.ok(!(isShort && taken));
  });
});
