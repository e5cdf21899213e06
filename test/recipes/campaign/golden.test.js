// Every expected value here is published by upstream, or is the output of its code.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gguf } from '@huggingface/gguf';
import test from 'ava';
import { windowDigest, Windows } from '../../../dist/recipes/campaign/data/windows.js';
import { createNativeEngine } from '../../../dist/recipes/campaign/engine/native.js';
import {
  canonicalConfig,
  packageId,
  receiptJson,
} from '../../../dist/recipes/campaign/formats/artifact/layout.js';
import { readArtifact } from '../../../dist/recipes/campaign/formats/artifact/read.js';
import { scoreWindows } from '../../../dist/recipes/campaign/inference/perplexity.js';
import { modelDigest } from '../../../dist/recipes/campaign/model/digest.js';
import { readModelFolder } from '../../../dist/recipes/campaign/model/folder.js';
import { planGrowth, wideningOf } from '../../../dist/recipes/campaign/model/growth.js';
import { modelSource } from '../../../dist/recipes/campaign/model/model.js';
import { memoryGeometry, stateGeometry } from '../../../dist/recipes/campaign/rules/memory.js';
import { floatText } from '../../../dist/recipes/campaign/rules/report/json-text.js';
import { parameterCount } from '../../../dist/recipes/campaign/rules/tensors.js';
import { near, scratchFolder } from '../../formats/helpers.js';
import { exportGolden, GROWN_DIGEST, SOURCE_DIGEST } from './golden-artifact.js';
import { writeModel } from './golden-model.js';

const WINDOWS = new Windows(Uint32Array.of(0, 1, 2, 3, 4, 5, 6, 7), 4);
const OFFLOADED = { salt_planes: 2, state_policy: 'host-offload' };

function computeScore(model) {
  return scoreWindows({
    windows: WINDOWS,
    load: () => createNativeEngine().loadFixed(modelSource(model)),
    onWindow() {},
  });
}

test('digests of tokens', (t) => {
  t.is(WINDOWS.digest(), '4f8688b1566a4f5e7587eda8e722240309fc782349cb3ae151bb0f5ae680175d');
  t.is(windowDigest([0, 1, 2, 3]), '36933d3639afed7db0e0a08c6c5a548de711568ecc55e85cb69cdb25201de945');
});

test('the package id of no bytes', async (t) => {
  const path = join(scratchFolder(t), 'empty');
  writeFileSync(path, '');
  t.is(await packageId(path), 'trp1_20d10f99c9a175cd1354440013d3bf2adb82eb6e5e335b31a2c50075af114e23');
});

test('growth receipts', (t) => {
  t.is(
    receiptJson(planGrowth(3, 3, 0n)),
    '{"algorithm":"net2wider.intermediate-swiglu.splitmix64.v1","old_width":3,"new_width":3,"seed":0,"source_indices":[0,1,2],"replication_counts":[1,1,1]}',
  );
  t.is(
    receiptJson(planGrowth(2, 3, 99n)),
    '{"algorithm":"net2wider.intermediate-swiglu.splitmix64.dyadic-unequal.v2","old_width":2,"new_width":3,"seed":99,"source_indices":[0,1,1],"replication_counts":[1,2],"split_denominator_log2":24,"split_numerators":[16777216,4194304,12582912]}',
  );
  t.like(planGrowth(2, 8, 39n), {
    source_indices: [0, 1, 0, 0, 0, 1, 0, 1],
    split_numerators: [2516583, 5592405, 4194303, 1677724, 5033163, 8388607, 3355443, 2796204],
  });
});

test('memory geometry of two awkward matrices', (t) => {
  const matrices = [
    { rows: 2, cols: 257 },
    { rows: 3, cols: 1 },
  ];
  t.like(stateGeometry(matrices, OFFLOADED), {
    packed_code_bytes: 896,
    packed_scale_bytes: 40,
    dense_parameter_bytes: 2068,
    host_optimizer_bytes: 6204,
    peak_optimizer_staging_bytes: 12336,
    resident_training_state_bytes: 0,
  });
  t.like(stateGeometry(matrices, { ...OFFLOADED, state_policy: 'resident' }), {
    host_optimizer_bytes: 0,
    peak_optimizer_staging_bytes: 0,
    resident_training_state_bytes: 6204 + 2056,
  });
});

test('memory geometry of SmolLM2-135M', (t) => {
  const shape = { layers: 30, hidden: 576, heads: 9, kv_heads: 3, head_dim: 64, intermediate: 1536 };
  const model = { ...shape, vocab: 49152, tied_head: true };

  t.like(memoryGeometry(model, { ...OFFLOADED, seq_len: 8 }), {
    packed_parameter_bytes: 86_866_944,
    dense_parameter_bytes: 537_919_488,
    host_optimizer_bytes: 1_613_758_464,
    peak_optimizer_staging_bytes: 679_477_248,
    peak_live_requested_gradient_bytes: 116_785_152,
    logical_peak_activation_bytes: 2_967_552,
    logical_naive_activation_bytes: 16_078_848,
  });
  t.is(parameterCount(model), 134_515_008);
  t.is(parameterCount({ ...model, intermediate: 4096 }), 267_225_408);
});

test('floats stay floats, and integers integers', (t) => {
  t.is([1, 10000, -0, 1e-5, 1e-6, 1.5e-7].map(floatText).join(' '), '1.0 10000.0 -0.0 0.00001 1e-6 1.5e-7');
  t.is(
    canonicalConfig('{"z": {"b": 1e-05, "a": [2, 2.0]}, "10": 1, "9": 18446744073709551615}', {
      tied_head: false,
      vocab: 8,
      intermediate: 6,
    }),
    '{"10":1,"9":18446744073709551615,"hidden_act":"silu","intermediate_size":6,"tie_word_embeddings":false,"vocab_size":8,"z":{"a":[2,2.0],"b":0.00001}}',
  );
});

test('the digests and score of a model folder', async (t) => {
  const model = readModelFolder(writeModel(scratchFolder(t)));

  const score = await computeScore(model);

  t.is(modelDigest(model), SOURCE_DIGEST);
  t.is(modelDigest(model, wideningOf(planGrowth(6, 8, 39n))), GROWN_DIGEST);
  near(t, score.negative_log_likelihood, 13.9453344, 1e-6);
  near(t, score.perplexity, 10.2187309, 1e-6);
});

test('the artifact of that model, grown', async (t) => {
  const { path, statistics } = await exportGolden(t);

  t.is(await packageId(path), 'trp1_207b0a130c532495db8ec45fa582a8dd71f4acddb6ed8c148bcf8094509b29a7');
  t.is((await gguf(path, { allowLocalFile: true })).tensorDataOffset, 2176n);
  t.deepEqual(statistics, {
    scaleMaxAbsError: 4.06801700592041e-5,
    reconstructionMaxAbsDelta: 4.06801700592041e-5,
    reconstructionSquaredErrorSum: 1.2826504969254415e-8,
    reconstructionElementCount: 176,
  });
  near(t, (await computeScore(await readArtifact(path))).perplexity, 10.303638, 1e-6);
});
