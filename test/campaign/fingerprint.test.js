import test from 'ava';
import { planSidecar } from '../../dist/campaign/fingerprint.js';
import { planGrowth } from '../../dist/campaign/model/growth.js';
import { digest, FINDINGS, PARAMS } from './history.js';

function fingerprint({ params, findings, seed = 39n } = {}) {
  return planSidecar({ ...PARAMS, ...params }, { ...FINDINGS, ...findings }, planGrowth(6, 8, seed))
    .fingerprint;
}

test('each setting and input that bears on the result changes the fingerprint', (t) => {
  const settings = [
    { adam: { ...PARAMS.adam, lr: 1e-3 } },
    { salt_planes: 3 },
    { steps: 6 },
    { seq_len: 4 },
    { state_policy: 'host-offload' },
    { packed_compute: 'fast' },
    { checkpoint_every: 1 },
    { checkpoint_shards: 2 },
    { from_config: { ...PARAMS.from_config, artifact: 'other.gguf' } },
  ];
  const inputs = Object.keys(FINDINGS.digests).filter((name) => name !== 'growth_receipt');

  const fingerprints = [
    fingerprint(),
    fingerprint({ seed: 2n ** 64n - 1n }),
    fingerprint({ findings: { engine: { name: 'native', numerics: 2 } } }),
    ...settings.map((params) => fingerprint({ params })),
    ...inputs.map((name) =>
      fingerprint({ findings: { digests: { ...FINDINGS.digests, [name]: digest(99) } } }),
    ),
  ];

  t.is(new Set(fingerprints).size, fingerprints.length);
});

test('where the files are, and how memory and disk are spent, do not', (t) => {
  const params = {
    model_dir: '/elsewhere',
    artifact: '/elsewhere.gguf',
    keep_checkpoints: 9,
    recompute_activations: 'always',
  };
  t.is(fingerprint({ params }), fingerprint());
});
