// What stock programs make of exports is in test/slow/recipes/campaign/exports.test.js, and their runs in export-runs.test.js there.
import { cpSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { fromHalf, readFloats, toHalf } from '../../../../dist/formats/float-arrays.js';
import { exportContents, summariseExport } from '../../../../dist/recipes/campaign/export/export.js';
import { publishExport } from '../../../../dist/recipes/campaign/export/publish.js';
import { matrixWeights } from '../../../../dist/recipes/campaign/export/weights.js';
import { readModelFolder } from '../../../../dist/recipes/campaign/model/folder.js';
import { openModel } from '../../../../dist/recipes/campaign/model/open.js';
import { matricesOf } from '../../../../dist/recipes/campaign/rules/tensors.js';
import { refuses } from '../../../formats/helpers.js';
import { Sandbox } from '../../../support/sandbox.js';
import { FIXTURES } from '../campaign-folder.js';
import { writeLadderArtifact } from '../ladder-artifact.js';

const TEACHER = join(import.meta.dirname, '../../../../examples/tiny-campaign/teacher');

function editedTeacher(box, name, edit) {
  cpSync(TEACHER, box.path('model'), { recursive: true });
  return box.write(`model/${name}`, edit(JSON.parse(box.read(`model/${name}`)))) && box.path('model');
}

async function contentsOf(path, format, tokenizerFolder) {
  return exportContents({ opened: await openModel(path), format, tokenizerFolder });
}

test('a path that is nearly a model is answered with what to name or add', async (t) => {
  const box = new Sandbox(t);
  cpSync(TEACHER, box.path('merged'), { recursive: true });
  rmSync(box.path('merged/tokenizer.json'));
  box.write('whale/campaign.json', {
    model_dir: TEACHER,
    corpus: 'a.txt',
    evaluation_corpus: 'b.txt',
    teacher: 'live',
    checkpoint_dir: 'checkpoints',
    report: 'report.json',
    artifact: 'model.gguf',
    seq_len: 8,
    steps: 1,
    checkpoint_every: 1,
  });

  await refuses(
    t,
    () => contentsOf(box.path('merged'), 'gguf', box.path('merged')),
    /has a model but no tokenizer\.json/,
  );
  await refuses(t, () => openModel(join(TEACHER, 'model.safetensors')), /name its folder, .*teacher$/);
  await refuses(
    t,
    () => openModel(box.path('whale')),
    /is a campaign's folder; name its artifact, .*whale\/model\.gguf$/,
  );
});

test('every half survives f32, and what lies between two goes to the even one', (t) => {
  const wrong = [];
  for (let bits = 0; bits < 0x7bff; bits++) {
    const [value, next] = [fromHalf(bits), fromHalf(bits + 1)];
    const found = [
      value,
      -value,
      (value + next) / 2,
      value + 0.49 * (next - value),
      value + 0.51 * (next - value),
    ];
    if (found.map(toHalf).join() !== [bits, bits | 0x8000, bits + (bits % 2), bits, bits + 1].join())
      wrong.push(bits);
  }
  t.deepEqual(wrong, []);
  t.deepEqual(
    [1, 65504, 65520, NaN, 1e-10].map((value) => toHalf(value) & 0x7fff),
    [0x3c00, 0x7bff, 0x7c00, 0x7c00, 0],
  );
});

test("a ladder's exports: its very values for transformers, and the smallest exact types for llama.cpp", async (t) => {
  const box = new Sandbox(t);
  const planes = { embed: 4, q_proj: 3, up_proj: 2 };
  const planesOf = (name, row) =>
    (row === 5 && Object.entries(planes).find(([part]) => name.includes(part))?.[1]) || 1;
  const values = await writeLadderArtifact(TEACHER, box.path('model.gguf'), planesOf);
  const request = { opened: await openModel(box.path('model.gguf')), format: 'gguf' };

  const { types } = summariseExport(request, await exportContents(request));
  const { files } = await exportContents({ ...request, format: 'hf' });
  await publishExport(files, { draft: box.path('draft'), output: box.path('hf') }, () => {});

  // Only down_proj has 256 columns.
  t.deepEqual(Object.fromEntries(types.map(({ type, tensors }) => [type, tensors])), {
    Q8_0: 1,
    Q5_0: 3,
    Q4_0: 15,
    TQ1_0: 3,
    F32: 7,
  });
  const { tensors } = readModelFolder(box.path('hf'));
  const bytes = (floats) => Buffer.from(floats.buffer);
  t.deepEqual(
    Object.keys(values).filter((name) => !bytes(readFloats(tensors[name])).equals(bytes(values[name]))),
    [],
  );
  t.is(box.read('hf/tokenizer.json'), readFileSync(join(TEACHER, 'tokenizer.json'), 'utf8'));
});

test('one plane becomes Q2_0 for a GPU, with the same values, and each export says what else to consider', async (t) => {
  const box = new Sandbox(t);
  const values = await writeLadderArtifact(TEACHER, box.path('model.gguf'), () => 1);
  const opened = await openModel(box.path('model.gguf'));
  async function exported(name, gpu) {
    const request = { opened, format: 'gguf', gpu };
    const contents = await exportContents(request);
    await publishExport(contents.files, { draft: box.path('draft'), output: box.path(name) }, () => {});
    return summariseExport(request, contents);
  }

  const [plain, forGpu] = [await exported('cpu.gguf'), await exported('gpu.gguf', true)];

  t.regex(plain.advice.join('\n'), /--for llama.cpp.*\n.*no kernel for TQ1_0; .* --gpu$/);
  t.regex(forGpu.advice.join('\n'), /--for llama.cpp.*\nQ2_0 needs/);
  t.deepEqual(forGpu.types.map(({ type }) => type).sort(), ['F32', 'Q2_0', 'Q4_0']);
  for (const name of ['cpu.gguf', 'gpu.gguf']) {
    const { model } = await openModel(box.path(name));
    const isSame = (matrix) =>
      [...matrixWeights(model, matrix).values()].every((row, index) =>
        row.every((value, col) => value === values[matrix.name][index * matrix.cols + col]),
      );
    t.true(matricesOf(model.dimensions).every(isSame));
  }
  await refuses(
    t,
    () => exportContents({ opened, format: 'gguf', pad: true }),
    /--pad is for a model that is not/,
  );
  await refuses(t, () => exportContents({ opened, format: 'hf', gpu: true }), /--gpu needs --format gguf/);
});

test('an export appears whole or not at all, and replaces nothing', async (t) => {
  const box = new Sandbox(t);
  const publish = (chunks) =>
    publishExport([{ name: '', chunks }], { draft: box.path('draft'), output: box.path('out') }, () => {});
  box.write('draft', 'left by a killed launch');

  await t.throwsAsync(publish(() => [Buffer.from('half'), null]));
  t.deepEqual(readdirSync(box.work), []);
  await publish(() => [Buffer.from('whole')]);
  await publish(() => [Buffer.from('whole')]);
  await refuses(t, () => publish(() => [Buffer.from('other')]), /out exists, and is never replaced/);

  t.deepEqual([readdirSync(box.work), box.read('out')], [['out'], 'whole']);
});

for (const [what, name, edit, message] of [
  [
    'a pre-tokeniser that llama.cpp lacks',
    'tokenizer.json',
    (definition) => ({ ...definition, pre_tokenizer: { type: 'Whitespace' } }),
    /llama\.cpp is not known to have \(Whitespace .* --format hf/,
  ],
  [
    'a normaliser',
    'tokenizer.json',
    (definition) => ({ ...definition, normalizer: { type: 'Lowercase' } }),
    /Lowercase/,
  ],
  [
    'a tokenizer that is not BPE',
    'tokenizer.json',
    (definition) => ({ ...definition, model: { type: 'WordLevel', vocab: { a: 0 }, unk_token: 'a' } }),
    /is not plain BPE/,
  ],
]) {
  test(`a GGUF of a model with ${what} is refused`, async (t) => {
    const folder = editedTeacher(new Sandbox(t), name, edit);
    await refuses(t, () => contentsOf(folder, 'gguf', folder), message);
  });
}

test("what has no tokenizer, or another model's, or is not quantised, is refused", async (t) => {
  const path = new Sandbox(t).path('model.gguf');
  await writeLadderArtifact(join(FIXTURES, 'llama'), path);

  await refuses(t, () => contentsOf(path, 'hf'), /no tokenizer; add --tokenizer MODEL/);
  await refuses(t, () => contentsOf(path, 'hf', TEACHER), /has 1024 tokens, but the model has only 53/);
  await refuses(t, () => contentsOf(TEACHER, 'hf', TEACHER), /is already a folder for transformers/);
});
