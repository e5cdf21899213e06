import { mkdirSync, readdirSync, readFileSync, renameSync, symlinkSync } from 'node:fs';
import test from 'ava';
import { blake3Hex } from '../../../../dist/proofs/chain.js';
import { makeTeacherCache } from '../../../../dist/recipes/campaign/data/teacher-cache.js';
import { createNativeEngine } from '../../../../dist/recipes/campaign/engine/native.js';
import { near, refuses } from '../../../formats/helpers.js';
import { Sandbox } from '../../../support/sandbox.js';
import { SOURCE_DIGEST } from '../golden-artifact.js';
import { GOLDEN_CONFIG, writeModel } from '../golden-model.js';

const CORPUS = '{"train_ids": [0, 1, 2, 3, 4, 5, 6, 7]}';

function prepared(t, corpus = CORPUS) {
  const box = new Sandbox(t);
  writeModel(box.path('model'));
  box.write('corpus.json', corpus);
  return box;
}

function make(box, { output = 'teacher.ttpr', seqLen = 4, onProgress = () => {} } = {}) {
  const request = {
    modelDir: box.path('model'),
    corpus: box.path('corpus.json'),
    seqLen,
    output: `${box.work}/${output}`,
  };
  return makeTeacherCache(createNativeEngine(), request, onProgress);
}

test("the command prints upstream's keys, and caches the softmax of upstream's logits", async (t) => {
  const box = prepared(t);
  const flags = [
    '--model-dir',
    'model',
    '--corpus',
    'corpus.json',
    '--seq-len',
    '4',
    '--output',
    'new/teacher.ttpr',
  ];

  const { stdout } = await box.tritium('campaign', 'teacher-cache', ...flags);

  const cache = readFileSync(box.path('new/teacher.ttpr'));
  const printed = {
    output: 'new/teacher.ttpr',
    windows: 2,
    seq_len: 4,
    vocab: 8,
    model_digest: SOURCE_DIGEST,
    model_config_file_digest: blake3Hex(GOLDEN_CONFIG),
    corpus_digest: '4f8688b1566a4f5e7587eda8e722240309fc782349cb3ae151bb0f5ae680175d',
    corpus_file_digest: blake3Hex(CORPUS),
    teacher_cache_digest: blake3Hex(cache),
  };
  t.is(stdout, `${JSON.stringify(printed, null, 2)}\n`);
  const weights = [
    -1.6786098, 0.1433085, 0.6534741, 1.1240449, -0.4247389, -0.139034, 0.3315369, 0.8417025,
  ].map(Math.exp);
  const total = weights.reduce((sum, weight) => sum + weight);
  weights.forEach((weight, token) =>
    near(t, cache.readFloatLE(88 + 4 * (3 * 8 + token)), weight / total, 1e-5),
  );
  t.is(cache.length, 88 + 4 * 8 * 8);
});

test('an interrupted cache leaves the old file, and a finished one clears what a killed writer left', async (t) => {
  const box = prepared(t);
  box.write('out/teacher.ttpr', 'old');
  const output = 'out/teacher.ttpr';
  const onProgress = () => {
    throw new Error('interrupted');
  };

  await t.throwsAsync(make(box, { output, onProgress }), { message: 'interrupted' });
  t.is(box.read(output), 'old');

  box.write('out/.teacher.ttpr.tmp-0123456789ab', 'half');
  await make(box, { output });
  t.deepEqual([box.read(output).slice(0, 4), readdirSync(box.path('out'))], ['TTPR', ['teacher.ttpr']]);
});

for (const [output, message] of [
  ['corpus.json', /is the same file as --corpus/],
  ['deep-link/../../corpus.json', /is the same file as --corpus/],
  ['model/teacher.ttpr', /lies inside --model-dir/],
  ['blob', /is the same file as the model's model\.safetensors/],
  ['other', /not a regular file/],
  ['link', /is a symbolic link/],
]) {
  test(`the output ${output} is refused`, async (t) => {
    const box = prepared(t);
    mkdirSync(box.path('other/deep'), { recursive: true });
    renameSync(box.path('model/model.safetensors'), box.path('blob'));
    symlinkSync('../blob', box.path('model/model.safetensors'));
    symlinkSync('other/deep', box.path('deep-link'));
    symlinkSync(box.write('target', 'old'), box.path('link'));

    await refuses(t, () => make(box, { output }), message);

    t.deepEqual([box.read('corpus.json'), box.read('target')], [CORPUS, 'old']);
  });
}

for (const [corpus, seqLen, message] of [
  ['[]', 4, /corpus\.json is empty/],
  ['[0, 1, 2, 3, 4]', 4, /has 5 tokens, which is not a multiple of seq_len 4; cut it to 4/],
  ['[0, 1, 8, 3]', 4, /token 8 at position 2, outside the model's vocabulary of 8/],
  [CORPUS, 16, /seq_len 16 exceeds the model's context of 8/],
]) {
  test(`${corpus} in windows of ${seqLen} is refused`, (t) =>
    refuses(t, () => make(prepared(t, corpus), { seqLen }), message));
}
