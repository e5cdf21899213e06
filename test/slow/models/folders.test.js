// Seeded model folders as people have them, against transformers, llama.cpp and PEFT.
import { spawn } from 'node:child_process';
import { cpSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import ava from 'ava';
import { createNativeEngine } from '../../../dist/recipes/campaign/engine/native.js';
import { exportContents } from '../../../dist/recipes/campaign/export/export.js';
import { publishExport } from '../../../dist/recipes/campaign/export/publish.js';
import { readGgufHeader } from '../../../dist/recipes/campaign/formats/gguf.js';
import { modelSource } from '../../../dist/recipes/campaign/model/model.js';
import { openModel } from '../../../dist/recipes/campaign/model/open.js';
import { auditMerge } from '../../../dist/recipes/experiment/merge-audit/audit.js';
import { refuses } from '../../formats/helpers.js';
import { writeLadderArtifact } from '../../recipes/campaign/ladder-artifact.js';
import {
  editJson,
  editTensor,
  readTensors,
  replaceTensor,
  shardsOf,
  writeTensors,
} from '../../recipes/experiment/merge-audit/merge-folders.js';
import { IS_LONG } from '../../support/long-form.js';
import { stock } from '../recipes/campaign/stock/programs.js';

const test = ava.serial;
const SEEDS = IS_LONG ? [1, 2, 3, 4, 5, 6, 7, 8] : [1];
/** The sliding window of make_cases.py. */
const WINDOW = 12;
/** Longer than the window, and than a block of the engine's queries. */
const TOKENS = Array.from({ length: 70 }, (_, index) => (index * index * 31 + 7) % 256);
const PROMPT = 'Call me Ishmael. Some years ago, never mind how long precisely';
/** By layout or config: the name that the refusal must give. */
const REFUSED = {
  'a value head': /v_head\.summary\.weight is not supported/,
  'biases that the config lacks': /q_proj\.bias is stored, but transformers' LlamaForCausalLM would drop it/,
  'llama with biases': /o_proj\.bias is not supported/,
};
const NO_GGUF = {
  'smollm3 with its own layers': /no_rope_layers/,
  'smollm3 with an interval': /no_rope_layers/,
};

const root = mkdtempSync(join(tmpdir(), 'tritium-folders-'));
const engine = createNativeEngine({ threads: 1 });
let python, answers, cases;

async function nextAnswer() {
  const { value, done } = await answers.next();
  if (done) throw new Error('make_cases.py failed; its error is above');
  return JSON.parse(value);
}

function stockLogits(folder, tokens) {
  python.stdin.write(`${JSON.stringify({ folder, tokens })}\n`);
  return nextAnswer();
}

ava.before(async () => {
  python = spawn('python', ['-B', join(import.meta.dirname, 'make_cases.py'), root, ...SEEDS.map(String)], {
    env: { ...process.env, OMP_NUM_THREADS: '1', HF_HUB_OFFLINE: '1' },
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  answers = createInterface({ input: python.stdout })[Symbol.asyncIterator]();
  cases = (await nextAnswer()).map((each) => ({
    ...each,
    ...Object.fromEntries(['base', 'merged', 'adapter'].map((role) => [role, join(each.root, role)])),
    label: JSON.stringify({ ...each, root: undefined }),
    refusal: REFUSED[each.layout] ?? REFUSED[each.config],
  }));
});

ava.after.always(() => {
  python.kill();
  rmSync(root, { recursive: true, force: true });
});

const runnable = () => cases.filter(({ layout, refusal }) => layout && !refusal);

function assertClose(t, found, expected, tolerance, label) {
  t.is(found.length, expected.length, label);
  const error = Math.max(...expected.map((value, index) => Math.abs(value - found[index])));
  t.true(error < tolerance, `${label} is off by ${error}`);
}

/** Compares the logits of a growing prompt, which pass through the cache, and the score of the whole window. */
async function assertSameModel(t, { model }, folder, label) {
  const expected = await stockLogits(folder, TOKENS);
  const loaded = await engine.loadFixed(modelSource(model));
  for (const length of [1, WINDOW, WINDOW + 1, WINDOW + 2, TOKENS.length])
    assertClose(t, await loaded.logitsAfter(TOKENS.slice(0, length)), expected[length - 1], 2e-4, label);
  const losses = TOKENS.slice(1).map((token, position) => {
    const row = expected[position];
    return Math.log(row.reduce((sum, logit) => sum + Math.exp(logit), 0)) - row[token];
  });
  assertClose(t, [await loaded.scoreWindow(TOKENS)], [losses.reduce((sum, loss) => sum + loss)], 1e-3, label);
  await loaded.close();
}

async function exported(opened, { root: folder, base }, format) {
  const output = join(folder, `export.${format}`);
  const contents = await exportContents({ opened, tokenizerFolder: base, format, output });
  await publishExport(contents.files, { draft: join(folder, 'draft'), output }, () => {});
  return output;
}

test("each folder, and its merge, gives transformers' logits, or is refused by name", async (t) => {
  for (const { base, label } of runnable()) await assertSameModel(t, await openModel(base), base, label);
  for (const { merged, label } of runnable())
    await assertSameModel(t, await openModel(merged), merged, label);
  for (const { base, refusal } of cases.filter((each) => each.refusal))
    await refuses(t, () => openModel(base), refusal);
  await refuses(t, () => openModel(cases[0].adapter), /adapter_config\.json makes transformers apply/);
});

test('an artifact of each folder gives the logits that transformers gets from its export', async (t) => {
  for (const each of runnable()) {
    await writeLadderArtifact(each.base, join(each.root, 'artifact'));
    const opened = await openModel(join(each.root, 'artifact'));
    const { model } = await openModel(each.base);

    t.deepEqual(modelSource(opened.model).architecture, modelSource(model).architecture, each.label);
    await assertSameModel(t, opened, await exported(opened, each, 'hf'), each.label);
  }
});

test("each folder's GGUF gives transformers' logits in llama.cpp, or is refused by name", async (t) => {
  for (const each of runnable()) {
    const opened = await openModel(each.base);
    if (each.config in NO_GGUF) {
      await refuses(t, () => exported(opened, each, 'gguf'), NO_GGUF[each.config]);
      continue;
    }
    const path = await exported(opened, each, 'gguf');
    const { metadata } = readGgufHeader(path);
    const context = metadata.get(`${metadata.get('general.architecture')}.context_length`);
    const flags = ['--save-logits', '--logits-output-dir', each.root, '--threads', '1', '--ctx-size', '256'];
    // No token is shorter than a character, so this prompt fits the context that the file declares.
    await stock(
      'llama-debug',
      '--model',
      path,
      '--prompt',
      PROMPT.slice(0, context),
      '--no-warmup',
      ...flags,
    );

    const read = (suffix) =>
      Uint8Array.from(readFileSync(join(each.root, `llamacpp-export${suffix}.bin`))).buffer;
    const expected = await stockLogits(each.base, [...new Int32Array(read('-tokens'))]);
    // The weights and llama.cpp's activations are F16. A wrong model is off by about 1.
    assertClose(t, new Float32Array(read('')), expected.at(-1), 0.05, each.label);
  }
});

const foldersOf = ({ base, merged, adapter }) => ({ base, merged, adapter });

test("PEFT's merge from each folder passes the audit", async (t) => {
  for (const each of cases) {
    const audit = await auditMerge(foldersOf(each));

    t.is(audit.status, 'passed', `${each.label}: ${audit.message}`);
    t.is(audit.unchanged_target_tensors, 0, each.label);
    if (each.layout?.startsWith('a tied head')) {
      const isShared =
        each.targets.includes('lm_head') && !each.is_untied_first && !each.layout.endsWith('differs');
      t.is(audit.tied_targets !== undefined, isShared, each.label);
    }
    if (each.is_untied_first) t.is(audit.tied_targets, undefined, each.label);
  }
});

const negateFirst = ({ dtype, data }) => (data[dtype === 'F32' ? 3 : 1] ^= 0x80);
const nameIn = (folder, pattern) =>
  shardsOf(folder)
    .flatMap(readTensors)
    .find(([name]) => pattern.test(name))[0];
const NORM = /\.0\..*(layernorm|ln_1|LayerNorm)\.(weight|gamma)$/;
const SPOILERS = [
  [
    'wrong_update',
    ({ adapter }) =>
      editJson(join(adapter, 'adapter_config.json'), (config) => ({ ...config, lora_alpha: 9 })),
  ],
  ['non_target_changed', ({ merged }) => editTensor(merged, nameIn(merged, NORM), negateFirst)],
  ['missing_tensor', ({ merged }) => replaceTensor(merged, nameIn(merged, NORM), () => [])],
];

function copyOf(each) {
  const copy = mkdtempSync(join(root, 'copy-'));
  for (const role of ['base', 'merged', 'adapter']) cpSync(each[role], join(copy, role), { recursive: true });
  return { base: join(copy, 'base'), merged: join(copy, 'merged'), adapter: join(copy, 'adapter') };
}

test('each of those merges fails once it is spoiled', async (t) => {
  for (const each of cases) {
    t.like(
      await auditMerge({ ...foldersOf(each), merged: each.base }),
      { check: 'wrong_update' },
      each.label,
    );
    for (const [check, spoil] of SPOILERS) {
      const folders = copyOf(each);
      spoil(folders);
      t.like(await auditMerge(folders), { status: 'failed', check }, each.label);
    }
  }
});

test('a merge whose config unties a head that it does not store fails', async (t) => {
  const folders = copyOf(cases.find(({ layout }) => layout === 'a tied head, stored too'));
  for (const folder of [folders.base, folders.merged]) replaceTensor(folder, 'lm_head.weight', () => []);
  editJson(join(folders.merged, 'config.json'), (config) => ({ ...config, tie_word_embeddings: false }));

  t.like(await auditMerge(folders), { check: 'missing_tensor', tensor: 'lm_head.weight' });
});

test('a merge that only the code of its model could judge is refused, and does not fail', async (t) => {
  const dropped = copyOf(cases.find(({ config }) => config === 'gpt2'));
  const [path] = shardsOf(dropped.base);
  const tensors = readTensors(path);
  writeTensors(path, [...tensors, ['multiple_choice_head.summary.weight', tensors[0][1]]]);
  await refuses(
    t,
    () => auditMerge(dropped),
    /summary\.weight .* cannot tell whether transformers drops or renames it/,
  );

  editJson(join(dropped.base, 'config.json'), (config) => ({
    ...config,
    architectures: ['GPT2DoubleHeadsModel'],
  }));
  await refuses(t, () => auditMerge(dropped), /cannot compare a GPT2DoubleHeadsModel with a GPT2LMHeadModel/);

  const trained = copyOf(cases.find(({ layout, targets }) => layout && targets.includes('lm_head')));
  editTensor(trained.adapter, 'base_model.model.lm_head.base_layer.weight', negateFirst);
  await refuses(t, () => auditMerge(trained), /base_layer\.weight differs from the base's lm_head\.weight/);
});
