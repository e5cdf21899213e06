import { rmSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { createNativeEngine } from '../../../../dist/recipes/campaign/engine/native.js';
import { exportContents } from '../../../../dist/recipes/campaign/export/export.js';
import { publishExport } from '../../../../dist/recipes/campaign/export/publish.js';
import { scoreModel } from '../../../../dist/recipes/campaign/inference/score.js';
import { findTokenizerFolder, openModel } from '../../../../dist/recipes/campaign/model/open.js';
import { refuses } from '../../../formats/helpers.js';
import { Sandbox } from '../../../support/sandbox.js';
import { writeLadderArtifact } from '../ladder-artifact.js';
import { letterTokenizer, writeLetterModel } from './letters.js';

const TEACHER = join(import.meta.dirname, '../../../../examples/tiny-campaign/teacher');
const choose = async (model, tokenizer) => findTokenizerFolder(await openModel(model), tokenizer);

function withLetters(box, folder, vocab) {
  const definition = letterTokenizer();
  const files = { 'tokenizer.json': { ...definition, model: { ...definition.model, vocab } } };
  return writeLetterModel(box, folder, { files });
}

test("a --tokenizer must have the model's vocabulary, though its added tokens may differ", async (t) => {
  const box = new Sandbox(t);
  const folder = writeLetterModel(box, 'model');
  const [artifact, output] = [box.path('artifact.gguf'), box.path('stock.gguf')];
  await writeLadderArtifact(folder, artifact);
  const opened = await openModel(folder);
  const { files } = await exportContents({ opened, tokenizerFolder: folder, format: 'gguf', output });
  await publishExport(files, { draft: box.path('draft'), output }, () => {});
  const swapped = withLetters(box, 'swapped', { a: 0, c: 1, b: 2, d: 3, e: 4 });
  box.write('chat/tokenizer.json', JSON.stringify(letterTokenizer()).replaceAll('<|over|>', '<|turn|>'));

  for (const model of [folder, artifact, output]) {
    await refuses(t, () => choose(model, swapped), /another vocabulary .*: id 1 is "c" in it, but "b"/);
    t.is(await choose(model, box.path('chat')), box.path('chat'));
  }
  await refuses(t, () => choose(TEACHER, folder), /another vocabulary than .*teacher/);
  const corpus = box.write('text.txt', 'abcde');
  const request = { model: folder, against: swapped, tokenizer: folder, corpus, seqLen: 2 };
  const score = () => scoreModel(createNativeEngine({ threads: 1 }), request, { onScored() {} });
  await refuses(t, score, /another vocabulary than .*swapped/);
});

test("for a model without a tokenizer, a much smaller one needs a config with the model's size", async (t) => {
  const box = new Sandbox(t);
  const [bare, small] = ['bare', 'small'].map((name) => withLetters(box, name, { a: 0, b: 1 }));
  rmSync(join(bare, 'tokenizer.json'));

  t.is(await choose(bare, small), small);
  rmSync(join(small, 'config.json'));
  await refuses(t, () => choose(bare, small), /has only 5 tokens, but .*bare has 8; give --tokenizer/);
});
