import {
  existsSync,
  linkSync,
  mkdirSync,
  readdirSync,
  renameSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import test from 'ava';
import { frozenPlan } from '../../../../dist/events/frozen-plan.js';
import { readCampaign } from '../../../../dist/recipes/campaign/config/paths.js';
import { parseCampaignConfig } from '../../../../dist/recipes/campaign/config/schema.js';
import { campaignSubmission } from '../../../../dist/recipes/campaign/config/submission.js';
import { refuses, scratchFolder } from '../../../formats/helpers.js';
import { writeModel } from '../golden-model.js';

const CONFIG = {
  model_dir: 'model',
  corpus: 'corpus.json',
  evaluation_corpus: 'evaluation.json',
  teacher_cache: 'teacher.ttpr',
  checkpoint_dir: 'checkpoints',
  report: 'report.json',
  artifact: 'model.gguf',
  seq_len: 32,
  steps: 40,
  checkpoint_every: 5,
};

const parse = (changes) => parseCampaignConfig(JSON.stringify({ ...CONFIG, ...changes }), 'campaign.json');

test('the usual rate depends on the quantiser, and a given one does not', (t) => {
  const quantiser = { kind: 'ladder' };

  t.is(parse({}).adam.lr, 0.002);
  t.is(parse({ quantiser }).adam.lr, 0.0001);
  t.is(parse({ quantiser, adam: { lr: 0.5 } }).adam.lr, 0.5);
});

/** A folder in which each input exists. The recipe reads none of them. */
function campaignFolder(t) {
  const folder = join(scratchFolder(t), 'whale');
  writeModel(join(folder, 'model'));
  for (const name of ['corpus.json', 'evaluation.json', 'teacher.ttpr'])
    writeFileSync(join(folder, name), '');
  return folder;
}

function submit(folder, changes) {
  writeFileSync(join(folder, 'campaign.json'), JSON.stringify({ ...CONFIG, ...changes }));
  return campaignSubmission(readCampaign(join(folder, 'campaign.json')));
}

test("a config with only the required keys gets upstream's defaults", (t) => {
  t.like(parse({ cuda_device: null, distributed: null }), {
    salt_planes: 2,
    state_policy: 'resident',
    packed_compute: 'exact',
    timing_warmup_steps: 1,
    checkpoint_shards: 1,
    adam: { lr: 2e-3, beta1: 0.9, beta2: 0.999, eps: 1e-8, weight_decay: 0.01 },
    growth: null,
    keep_checkpoints: 2,
  });
  t.like(parse({ adam: { lr: 1 } }).adam, { lr: 1, beta1: 0.9 });
});

test('a growth seed keeps all 64 bits', async (t) => {
  const text = JSON.stringify({ ...CONFIG, growth: { intermediate_size: 8, seed: 'SEED' } });
  const withSeed = (seed) => parseCampaignConfig(text.replace('"SEED"', seed), 'campaign.json');

  t.is(withSeed('18446744073709551615').growth.seed, '18446744073709551615');
  await refuses(t, () => withSeed('18446744073709551616'), /growth\.seed must be a whole number from 0 to/);
});

for (const [changes, message] of [
  [
    { checkpoint_every: undefined },
    /^campaign\.json: checkpoint_every is missing; it must be a whole number/,
  ],
  [{ steps: undefined, step: 4 }, /unknown key "step"; did you mean steps\?$/],
  [{ adam: { weight_decy: 0 } }, /unknown key "adam\.weight_decy"; did you mean weight_decay\?$/],
  [{ slurm: { partiton: 'a' } }, /unknown key "slurm\.partiton"; did you mean partition\?$/],
  [{ budget: { wal: '1h' } }, /unknown key "budget\.wal"; did you mean wall\?$/],
  [{ warmup_steps: 4 }, /unknown key "warmup_steps"; move it into "schedule"/],
  [{ schedule: { warmup_steps: 0.1 } }, /warmup_steps is a number of steps, not a fraction/],
  [{ schedule: { warmup_steps: '10%' } }, /warmup_steps is a number of steps, not a fraction/],
  [{ schedule: { warmup_steps: '4' } }, /warmup_steps must be a whole number of at least 0, without quotes/],
  [{ schedule: { warmup_steps: -1 } }, /warmup_steps must be a whole number/],
  [{ budget: 1e20 }, /budget 100000000000000000000 has no unit/],
  [{ budget: { deadline: 1e20 } }, /is not a time with a zone/],
  [{ adam: { rate: 1 } }, /unknown key "adam\.rate"/],
  [{ corpus: '' }, /corpus must be a path/],
  [{ seq_len: 1 }, /seq_len must be a whole number of at least 2/],
  [{ steps: 0 }, /steps must be/],
  [{ steps: '40' }, /steps must be/],
  [{ salt_planes: 4 }, /salt_planes must be a whole number from 1 to 3/],
  [{ checkpoint_every: 0 }, /checkpoint_every must be/],
  [{ checkpoint_shards: 0 }, /checkpoint_shards must be/],
  [{ keep_checkpoints: 0 }, /keep_checkpoints must be/],
  [{ timing_warmup_steps: 41 }, /timing_warmup_steps must not exceed steps/],
  [{ state_policy: 'host_offload' }, /state_policy must be "resident" or "host-offload"/],
  [{ packed_compute: 'quick' }, /packed_compute must be "exact" or "fast"/],
  [{ growth: { intermediate_size: 0, seed: 1 } }, /growth\.intermediate_size must be/],
  [{ growth: { intermediate_size: 8 } }, /growth\.seed is missing/],
  [{ adam: { lr: 1e-60 } }, /adam\.lr must be a number above 0/],
  [{ adam: { lr: 1e39 } }, /adam\.lr must be/],
  [{ adam: { beta1: -0.1 } }, /adam\.beta1 must be/],
  [{ adam: { beta2: 0.999999999 } }, /adam\.beta2 must be/],
  [{ adam: { eps: 0 } }, /adam\.eps must be/],
  [{ adam: { weight_decay: -1 } }, /adam\.weight_decay must be/],
  [{ teacher_cache: undefined }, /teacher_cache must be a path, in quotes, unless "teacher": "live"/],
  [{ teacher: 'live' }, /teacher takes the place of teacher_cache/],
  [{ teacher: 'sparse' }, /teacher must be "live"/],
  [{ schedule: { warmup_steps: 41 } }, /schedule\.warmup_steps must not exceed steps/],
  [{ schedule: { decay: 'linear' } }, /schedule\.decay must be "cosine" or "none"/],
  [{ schedule: { final_lr_fraction: 2 } }, /final_lr_fraction must be a number from 0 to 1/],
  [{ clip_norm: 0 }, /clip_norm must be a number above 0/],
  [{ windows_per_step: 0 }, /windows_per_step must be/],
  [{ shuffle_seed: -1 }, /shuffle_seed must be a whole number/],
  [{ validate_every: 5 }, /validate_every needs a validation_corpus/],
  [{ quantiser: { bits: 3 } }, /quantiser\.kind is missing/],
  [{ quantiser: 'blocks' }, /quantiser must be a JSON object with a kind/],
  [{ quantiser: { kind: 'block' } }, /quantiser\.kind must be "ladder" or "blocks"/],
  [{ quantiser: { kind: 'ladder', size: '80MB' } }, /unknown key "quantiser\.size"/],
  [
    { quantiser: { kind: 'blocks', size: '80MB', bits: 4 } },
    /quantiser\.size takes the place of quantiser\.bits/,
  ],
  [
    { quantiser: { kind: 'blocks', size: 4.5 } },
    /quantiser\.size must be a number of bytes, or a size such as 80MB/,
  ],
  [{ quantiser: { kind: 'blocks', types: ['Q4_K_M'] } }, /quantiser\.types\.0 must be "Q2_0" or/],
  [{ quantiser: { kind: 'ladder', bits: 0 } }, /quantiser\.bits must be a number above 0/],
  [{ engine: 'cuda' }, /engine must be "auto" or "native" or "torch"/],
  [{ cuda_device: -1 }, /cuda_device must be a whole number/],
  [{ cuda_device: 0, engine: 'native' }, /cuda_device needs the torch engine/],
  [{ cuda_device: 0, distributed: { devices: [0, 1] } }, /cuda_device conflicts with distributed\.devices/],
  [{ distributed: { devices: [0] } }, /distributed\.devices must give from 2 to 128 ranks/],
  [{ distributed: { devices: [0, 0] } }, /distributed\.devices must not name a GPU twice/],
  [{ distributed: { devices: [0, 'cpu'] } }, /distributed\.devices must list CUDA ordinals/],
  [{ distributed: { devices: [0, 1], worker_timeout_seconds: 0 } }, /worker_timeout_seconds must be/],
  [{ slurm: { nodes: 2 } }, /slurm\.nodes differs from distributed\.nodes/],
  [
    { slurm: { gpus: 4 }, distributed: { devices: [0, 1] } },
    /slurm\.gpus is 4, which is not what the engine/,
  ],
  [{ budget: 8 }, /budget 8 has no unit/],
]) {
  const shown = JSON.stringify(changes, (_, value) => value ?? 'absent');
  test(`a config with ${shown} is refused by key`, (t) => refuses(t, () => parse(changes), message));
}

test("the plan's paths resolve beside the config, and stay the same when its folder moves", (t) => {
  const folder = campaignFolder(t);
  const before = submit(folder, { budget: '2h' });

  const moved = join(scratchFolder(t), 'deeper', 'whale');
  mkdirSync(dirname(moved));
  renameSync(folder, moved);
  const after = campaignSubmission(readCampaign(join(moved, 'campaign.json')));

  t.deepEqual(after, { ...before, folder: join(moved, 'checkpoints') });
  t.like(frozenPlan.parse(after.plan), {
    name: 'whale',
    budget: { wall_ms: 7_200_000 },
    inputs: [
      '../model/config.json',
      '../model/model.safetensors',
      '../corpus.json',
      '../evaluation.json',
      '../teacher.ttpr',
    ],
    locks: ['campaign.lock', '../report.json.campaign.lock', '../model.gguf.campaign.lock'],
  });
});

test('the budget changes nothing else in the plan', (t) => {
  const folder = campaignFolder(t);
  const [short, long] = ['1h', '9h'].map((budget) => submit(folder, { budget }).plan);
  t.deepEqual({ ...short, budget: long.budget }, long);
});

test('the tokenizer is an input where a corpus is text or the artifact will carry it', (t) => {
  const folder = campaignFolder(t);
  const files = { 'model/tokenizer.json': '{}', 'book.txt': '[1] Call me', 'ids.txt': '[1, 2,\n3]\n' };
  files['lists.txt'] = JSON.stringify({ eval_ids: Array(5000).fill(1), train_ids: [1, 2] });
  for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
  const freezesTokenizer = (changes) =>
    submit(folder, changes).plan.inputs.includes('../model/tokenizer.json');

  t.deepEqual(
    [
      {},
      { corpus: 'ids.txt' },
      { corpus: 'lists.txt' },
      { corpus: 'book.txt' },
      { quantiser: { kind: 'ladder' } },
    ].map(freezesTokenizer),
    [false, false, false, true, true],
  );
});

test('inputs may be links', (t) => {
  const folder = campaignFolder(t);
  symlinkSync('model', join(folder, 'linked-model'));
  symlinkSync('corpus.json', join(folder, 'linked.json'));

  const { plan } = submit(folder, { model_dir: 'linked-model', corpus: 'linked.json' });

  t.like(plan.params, { model_dir: '../linked-model', corpus: '../linked.json' });
});

for (const [changes, message] of [
  [{ report: 'corpus.json' }, /campaign\.json: report "corpus\.json" is the same file as corpus/],
  [{ report: 'campaign.json' }, /is the same file as the config itself/],
  [{ report: 'teacher.ttpr' }, /is the same file as teacher_cache/],
  [{ artifact: 'evaluation.json' }, /artifact .* is the same file as evaluation_corpus/],
  [{ report: 'deep-link/../../corpus.json' }, /is the same file as corpus/],
  [{ report: 'blobs/config' }, /is the same file as the model's config\.json/],
  [{ checkpoint_dir: 'blobs' }, /checkpoint_dir .* contains the model's config\.json/],
  [{ report: 'model/report.json' }, /lies inside model_dir/],
  [{ report: 'checkpoints/manifest.tdcp' }, /report .* overlaps checkpoint_dir/],
  [{ artifact: 'checkpoints/model.gguf' }, /artifact .* overlaps checkpoint_dir/],
  [{ report: 'out', checkpoint_dir: 'out/checkpoints' }, /overlaps checkpoint_dir/],
  [{ report: 'model.gguf' }, /overlaps artifact/],
  [{ report: 'result', artifact: 'result.campaign.lock' }, /artifact .* is one of the campaign's lock files/],
  [{ report: 'other' }, /exists, but is not a regular file/],
  [{ report: 'soft' }, /is a symbolic link/],
  [{ artifact: 'hard' }, /is hard-linked/],
  [{ artifact: 'absent/model.gguf' }, /must lie in a folder that exists/],
  [{ artifact: 'deep-link/model.gguf' }, /is not a link/],
  [{ checkpoint_dir: 'model/checkpoints' }, /checkpoint_dir .* overlaps model_dir/],
  [{ checkpoint_dir: 'other', corpus: 'other/notes' }, /checkpoint_dir .* contains corpus/],
  [{ checkpoint_dir: 'hard' }, /is not a folder/],
  [{ evaluation_corpus: './corpus.json' }, /evaluation_corpus .* is the same file as corpus/],
  [
    { teacher_cache: 'absent' },
    /teacher_cache "absent": there is no file .* `tritium campaign teacher-cache`/,
  ],
  [{ validation_corpus: 'evaluation.json' }, /validation_corpus .* is the same file as evaluation_corpus/],
  [{ corpus: 'other', evaluation_corpus: 'other/notes' }, /evaluation_corpus .* overlaps corpus/],
  [{ corpus: 'other', report: 'other/report.json' }, /report .* lies inside corpus/],
  [{ corpus: 'other' }, /there is no file .*tokenizer\.json; add the model's tokenizer/],
  [{ model_dir: 'other' }, /model_dir "other": there is no file .*config\.json/],
]) {
  test(`the paths ${JSON.stringify(changes)} are refused, and nothing is created`, async (t) => {
    const folder = campaignFolder(t);
    mkdirSync(join(folder, 'other', 'deep'), { recursive: true });
    writeFileSync(join(folder, 'other', 'notes'), '');
    mkdirSync(join(folder, 'blobs'));
    renameSync(join(folder, 'model', 'config.json'), join(folder, 'blobs', 'config'));
    symlinkSync('../blobs/config', join(folder, 'model', 'config.json'));
    symlinkSync('other/deep', join(folder, 'deep-link'));
    symlinkSync('other/notes', join(folder, 'soft'));
    linkSync(join(folder, 'other', 'notes'), join(folder, 'hard'));
    const before = readdirSync(folder, { recursive: true });

    await refuses(t, () => submit(folder, changes), message);

    t.deepEqual(readdirSync(folder, { recursive: true }).sort(), [...before, 'campaign.json'].sort());
  });
}

for (const name of ['campaign-plan.json', 'manifest.tdcp']) {
  test(`upstream's ${name} is not imported`, async (t) => {
    const folder = campaignFolder(t);
    mkdirSync(join(folder, 'checkpoints'));
    writeFileSync(join(folder, 'checkpoints', name), '{"version": 5}');

    await refuses(t, () => submit(folder), /checkpoint_dir .* from another program, .* not imported/);

    t.true(existsSync(join(folder, 'checkpoints', name)));
  });
}
