// Exports of small models of each family, as stock transformers and llama.cpp run them.
import { cpSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import ava from 'ava';
import { layOutText } from '../../../../dist/recipes/campaign/data/corpus.js';
import { readTextTokens, startingTokens } from '../../../../dist/recipes/campaign/data/tokenize.js';
import { Windows } from '../../../../dist/recipes/campaign/data/windows.js';
import { createNativeEngine } from '../../../../dist/recipes/campaign/engine/native.js';
import { exportContents, summariseExport } from '../../../../dist/recipes/campaign/export/export.js';
import { publishExport } from '../../../../dist/recipes/campaign/export/publish.js';
import { writeArtifact } from '../../../../dist/recipes/campaign/formats/artifact/layout.js';
import { generateText } from '../../../../dist/recipes/campaign/inference/generate.js';
import { readSource } from '../../../../dist/recipes/campaign/model/folder.js';
import { modelSource } from '../../../../dist/recipes/campaign/model/model.js';
import { loadTokenizer, openModel } from '../../../../dist/recipes/campaign/model/open.js';
import { near } from '../../../formats/helpers.js';
import { mixedText, SCRIPTS } from '../../../recipes/campaign/data/many-scripts.js';
import { studentSettings } from '../../../recipes/campaign/golden-artifact.js';
import { writeLadderArtifact } from '../../../recipes/campaign/ladder-artifact.js';
import { Sandbox } from '../../../support/sandbox.js';
import { python, stock } from './stock/programs.js';

const test = ava.serial;
const [SEQ_LEN, WINDOWS] = [64, 6];
const PROSE = readFileSync(
  join(import.meta.dirname, '../../../../examples/tiny-campaign/moby-dick.txt'),
  'utf8',
);
const PROMPT = 'Call me 猫, 1851';
const TEMPLATE =
  '{{ bos_token }}{% for turn in messages %}{{ turn.role }}: {{ turn.content + eos_token }}\n{% endfor %}' +
  '{% if add_generation_prompt %}assistant:{% endif %}';
const SHAPE = {
  ...{ vocab_size: 704, hidden_size: 64, intermediate_size: 96, num_hidden_layers: 2 },
  ...{
    num_attention_heads: 4,
    num_key_value_heads: 2,
    max_position_embeddings: 128,
    bos_token_id: 1,
    eos_token_id: 2,
  },
};
const LLAMA3_ROPE = {
  ...{ rope_type: 'llama3', rope_theta: 500, factor: 8, low_freq_factor: 1, high_freq_factor: 4 },
  original_max_position_embeddings: 32,
};

/** Up to four planes in the embedding, three in attention and two in the MLP. */
const mixed = (name, row) => 1 + (row % (name.includes('mlp') ? 2 : name.includes('attn') ? 3 : 4));
const EXACT = ['Q8_0', 'Q5_0', 'Q4_0', 'F32'];

// `ladder` gives each row's planes, and `planes` those of upstream's artifact. With neither, the model is exported as it is.
const CASES = {
  llama: { tokenizer: 'smollm', config: { tie_word_embeddings: true }, ladder: mixed, types: EXACT },
  llama3: {
    tokenizer: 'llama3',
    config: { head_dim: 32, rope_parameters: LLAMA3_ROPE },
    ladder: mixed,
    types: EXACT,
  },
  qwen2: {
    tokenizer: 'qwen',
    config: { model_type: 'qwen2', tie_word_embeddings: true },
    ladder: mixed,
    types: EXACT,
  },
  // From a GGUF, transformers takes a Qwen3 to have the heads of 128 that all published ones have.
  qwen3: { tokenizer: 'qwen', config: { model_type: 'qwen3', head_dim: 128 }, ladder: mixed, types: EXACT },
  ternary: { tokenizer: 'llama2', config: { hidden_size: 256 }, planes: 1, types: ['TQ1_0', 'Q4_0', 'F32'] },
  upstream: {
    tokenizer: 'gpt2',
    config: { intermediate_size: 72 },
    planes: 2,
    types: ['Q8_0', 'F16', 'F32'],
  },
  // With a template, its GGUF would suit chats and give a plain text no first space.
  unquantised: { tokenizer: 'metaspace', template: null, config: {}, types: ['F16', 'F32'] },
};

const engine = createNativeEngine({ threads: 1 });
const cleanUps = [];
const box = new Sandbox({ teardown: (cleanUp) => cleanUps.push(cleanUp) });
const made = {};

async function writePlanes(folder, path, planes) {
  const source = readSource({ model_dir: folder, growth: null });
  const student = await engine.loadStudent(source.student, studentSettings(4, planes));
  const digest = '01'.repeat(32);
  const digests = { fingerprint: digest, sourceDigest: digest, studentDigest: digest };
  const provenance = { ...digests, completedStep: 0, planes, growth: source.growth };
  await writeArtifact(path, { source: source.model, student, provenance });
  await student.close();
}

/** Over all positions, and over those that llama-perplexity scores. */
async function ourPerplexities({ model }, tokenizer) {
  const tokens = await readTextTokens(box.path('text.txt'), tokenizer, { limit: SEQ_LEN * WINDOWS });
  const scorer = await engine.loadFixed(modelSource(model));
  let [all, secondHalf] = [0, 0];
  const laidOut = await layOutText(tokens, { model, tokenizer }, SEQ_LEN, 'text.txt');
  for (const window of new Windows(laidOut, SEQ_LEN)) all += await scorer.scoreWindow(window);
  // llama-perplexity writes the first token over each window's own.
  const first = await startingTokens(tokenizer);
  for (const cut of new Windows(tokens, SEQ_LEN)) {
    const window = [...first, ...cut.slice(first.length)];
    secondHalf += await scorer.scoreWindow(window);
    secondHalf -= await scorer.scoreWindow(window.slice(0, SEQ_LEN / 2 + 1));
  }
  await scorer.close();
  return {
    all: Math.exp(all / WINDOWS / (SEQ_LEN - 1)),
    half: Math.exp(secondHalf / WINDOWS / (SEQ_LEN / 2 - 1)),
  };
}

async function exportCase(name, { tokenizer: kind, ladder, planes, template = TEMPLATE }) {
  const [folder, artifact] = [box.path(name), box.path(`${name}.artifact`)];
  cpSync(box.path('tokenizers', kind), folder, { recursive: true });
  const names = { bos_token: '<s>', eos_token: '</s>', unk_token: '<unk>', chat_template: template };
  box.write(`${name}/tokenizer_config.json`, { tokenizer_class: 'PreTrainedTokenizerFast', ...names });
  if (ladder) await writeLadderArtifact(folder, artifact, ladder);
  if (planes) await writePlanes(folder, artifact, planes);
  const opened = await openModel(ladder || planes ? artifact : folder);
  const tokenizerFolder = ladder ? undefined : folder;
  const tokenizer = loadTokenizer(opened, tokenizerFolder);
  made[name] = { model: opened.model, tokenizer, ours: await ourPerplexities(opened, tokenizer) };
  for (const format of opened.kind === 'artifact' ? ['gguf', 'hf'] : ['gguf']) {
    const request = { opened, tokenizerFolder, format, output: box.path(`${name}.${format}`) };
    const contents = await exportContents(request);
    await publishExport(contents.files, { draft: box.path('draft'), output: request.output }, () => {});
    made[name][format] = { path: request.output, ...summariseExport(request, contents) };
  }
}

ava.before(async () => {
  box.write('text.txt', `${PROSE.slice(0, 700)}${mixedText(60, SCRIPTS)}`);
  await python(
    'tiny_tokenizers.py',
    'train',
    box.write('training.txt', mixedText(40, SCRIPTS) + PROSE),
    box.path('tokenizers'),
  );
  const configs = Object.entries(CASES).map(([name, { config }]) => [
    box.path(name),
    { model_type: 'llama', ...SHAPE, ...config },
  ]);
  await python('tiny_models.py', 'make', JSON.stringify(Object.fromEntries(configs)));
  for (const [name, settings] of Object.entries(CASES)) await exportCase(name, settings);

  const all = Object.values(made).flatMap(({ gguf, hf }) => (hf ? [gguf, hf] : [gguf]));
  const flags = ['--text', box.path('text.txt'), '--seq-len', SEQ_LEN, '--windows', WINDOWS];
  const printed = await python(
    '../../../../../scripts/compare_exports.py',
    ...flags,
    ...all.map(({ path }) => path),
  );
  printed
    .trim()
    .split('\n')
    .forEach((line, index) => (all[index].stock = JSON.parse(line)));
});

ava.after.always(() => Promise.all(cleanUps.map((cleanUp) => cleanUp())));

for (const [name, { types }] of Object.entries(CASES)) {
  test(`${name}: llama.cpp and transformers score its exports as tritium scores it`, async (t) => {
    const { ours, gguf, hf, tokenizer } = made[name];

    t.deepEqual(gguf.types.map(({ type }) => type).sort(), types.toSorted());
    t.is(gguf.exact, !types.includes('F16'));
    if (hf) near(t, hf.stock.perplexity, ours.all, 1e-5);
    near(t, gguf.stock.perplexity, ours.all, gguf.exact ? 1e-5 : 5e-3);
    // llama.cpp also rounds activations, to eight bits.
    near(t, gguf.stock.llama_perplexity, ours.half, 3e-3);
    near(t, gguf.stock.bits_per_weight, gguf.bits_per_weight, 1e-3);
    const ids = await stock(
      'llama-tokenize',
      '--model',
      gguf.path,
      '--file',
      box.path('text.txt'),
      '--ids',
      '--no-escape',
    );
    t.deepEqual(JSON.parse(ids), (await tokenizer.encode(box.read('text.txt'), { framed: true })).ids);
  });
}

test('greedy generation gives the tokens that transformers gives on the export, as a chat too', async (t) => {
  const cases = Object.values(made).filter(({ hf }) => hf);

  const answers = JSON.parse(
    await python('tiny_models.py', 'generate', PROMPT, ...cases.map(({ hf }) => hf.path)),
  );

  for (const [index, writer] of cases.entries()) {
    t.like(await generateText(engine, writer, { prompt: PROMPT, tokens: 24 }), answers[index].plain);
    t.like(
      await generateText(engine, writer, { prompt: PROMPT, tokens: 24, chat: true }),
      answers[index].chat,
    );
  }
});

test('llama-quantize takes the F16 export of a model', async (t) => {
  await stock('llama-quantize', made.unquantised.gguf.path, box.path('q8.gguf'), 'Q8_0', '1');
  t.true(box.exists('q8.gguf'));
});

test('llama.cpp writes what tritium writes, with a model that has no end-of-text token too', async (t) => {
  const teacher = join(import.meta.dirname, '../../../../examples/tiny-campaign/teacher');
  await box.json('campaign', 'export', teacher, '--format', 'gguf', '--output', 'teacher.gguf');

  const printed = await stock('llama-simple', '-m', box.path('teacher.gguf'), '-n', '12', 'The whale');

  const { text } = await box.json('generate', teacher, '--prompt', 'The whale', '--tokens', '12');
  t.is(printed.trim(), `The whale${text}`);
});
