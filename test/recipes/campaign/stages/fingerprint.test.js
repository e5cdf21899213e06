import test from 'ava';
import { planGrowth } from '../../../../dist/recipes/campaign/model/growth.js';
import { planSidecar } from '../../../../dist/recipes/campaign/stages/fingerprint.js';
import { digest, INPUT_SUMMARY, PARAMS } from '../rules/history.js';

function fingerprint({ params, summary, seed = 39n } = {}) {
  return planSidecar({ ...PARAMS, ...params }, { ...INPUT_SUMMARY, ...summary }, planGrowth(6, 8, seed))
    .fingerprint;
}

test('each setting and input that bears on the result changes the fingerprint', (t) => {
  const settings = [
    { adam: { ...PARAMS.adam, lr: 1e-3 } },
    { salt_planes: 3 },
    { steps: 6 },
    { schedule: { warmup_steps: 0, decay: 'cosine', final_lr_fraction: 0 } },
    { schedule: { warmup_steps: 1, decay: 'cosine', final_lr_fraction: 0 } },
    { clip_norm: 1 },
    { windows_per_step: 2 },
    { shuffle_seed: '0' },
    { shuffle_seed: '1' },
    { validate_every: 2 },
    { quantiser: { kind: 'ladder', bits: 3.5, calibration_windows: 64, gain_rate: 0.1 } },
    { quantiser: { kind: 'ladder', bits: 3.6, calibration_windows: 64, gain_rate: 0.1 } },
    { seq_len: 4 },
    { state_policy: 'host-offload' },
    { packed_compute: 'fast' },
    { checkpoint_every: 1 },
    { checkpoint_shards: 2 },
    { from_config: { ...PARAMS.from_config, artifact: 'other.gguf' } },
  ];
  const inputs = [...Object.keys(INPUT_SUMMARY.digests), 'validation_corpus'].filter(
    (name) => name !== 'growth_receipt',
  );

  const fingerprints = [
    fingerprint(),
    fingerprint({ seed: 2n ** 64n - 1n }),
    fingerprint({ summary: { engine: { name: 'native', numerics: 2 } } }),
    fingerprint({ summary: { tokenizer_files: { 'tokenizer.json': digest(99) } } }),
    ...settings.map((params) => fingerprint({ params })),
    ...inputs.map((name) =>
      fingerprint({ summary: { digests: { ...INPUT_SUMMARY.digests, [name]: digest(99) } } }),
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
