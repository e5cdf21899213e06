import { readFileSync, writeFileSync } from 'node:fs';
import test from 'ava';
import { readArtifact } from '../../../../dist/recipes/campaign/formats/artifact/read.js';
import { withEqualShares } from '../../../../dist/recipes/campaign/model/growth.js';
import { refuses } from '../../../formats/helpers.js';
import { exportGolden } from '../golden-artifact.js';
import { goldenTensors } from '../golden-model.js';

async function readEdited(t, edit, options) {
  const { path } = await exportGolden(t, options);
  writeFileSync(path, edit(readFileSync(path, 'latin1')), 'latin1');
  return readArtifact(path);
}

const Q_NORM = 'model.layers.0.self_attn.q_norm.weight';
const norm = { shape: [2], values: [0.5, 2] };
const WITH_NORMS = {
  model: {
    config: { model_type: 'qwen3' },
    tensors: { ...goldenTensors(), [Q_NORM]: norm, [Q_NORM.replace('q_', 'k_')]: norm },
  },
};

test('q/k norms are exported, under a new format tag', async (t) => {
  const { path } = await exportGolden(t, WITH_NORMS);

  const { offset } = (await readArtifact(path)).tensors[Q_NORM];

  const bytes = readFileSync(path);
  t.deepEqual([bytes.readFloatLE(offset), bytes.readFloatLE(offset + 4)], [0.5, 2]);
  t.true(bytes.includes('tied-swiglu.v2'));
});

test('an artifact that says it left them out is refused', (t) =>
  refuses(
    t,
    () => readEdited(t, (text) => text.replace('swiglu.v2', 'swiglu.v1'), WITH_NORMS),
    /lacks the biases/,
  ));

test("a receipt of upstream's first growth algorithm is read", async (t) => {
  const { path } = await exportGolden(t, { receipt: withEqualShares });
  t.like((await readArtifact(path)).provenance.growth, { new_width: 8, split_numerators: undefined });
});

for (const [what, edit, message] of [
  ['another magic', (text) => `X${text.slice(1)}`, /not a GGUF file/],
  ['half a header', (text) => text.slice(0, 700), /model\.gguf has /],
  ['a missing last byte', (text) => text.slice(0, -1), /is truncated: it has 8015 bytes, not 8016/],
  ['a trailer', (text) => `${text}\0`, /is too long/],
  ['a later format', (text) => text.replace('swiglu.v1', 'swiglu.v9'), /training_salt\.format/],
  ['a blank fingerprint', (text) => text.replace('01'.repeat(32), '0'.repeat(64)), /plan_fingerprint/],
  ['another growth seed', (text) => text.replace('"seed":39', '"seed":40'), /does not follow from its seed/],
  ['a config that is not canonical', (text) => text.replace('0.00001', '1.00e-5'), /does not agree/],
  ['a renamed tensor', (text) => text.replace('up_proj', 'xp_proj'), /does not agree/],
]) {
  test(`an artifact with ${what} is refused`, (t) => refuses(t, () => readEdited(t, edit), message));
}
