// Ids, chat prompts and stopping of seeded tokenizers: tritium against transformers, and its exports in transformers
// and llama.cpp. TRITIUM_SEED chooses other combinations.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import ava from 'ava';
import { createNativeEngine } from '../../../../../dist/recipes/campaign/engine/native.js';
import { exportContents } from '../../../../../dist/recipes/campaign/export/export.js';
import { prependScheme } from '../../../../../dist/recipes/campaign/export/gguf-spaces.js';
import { publishExport } from '../../../../../dist/recipes/campaign/export/publish.js';
import { generateText } from '../../../../../dist/recipes/campaign/inference/generate.js';
import { loadTokenizer, openModel } from '../../../../../dist/recipes/campaign/model/open.js';
import { readTokenizer } from '../../../../../dist/recipes/campaign/model/tokenizer.js';
import { renderChat } from '../../../../../dist/recipes/campaign/tokenizer/chat.js';
import { refuses } from '../../../../formats/helpers.js';
import { mixedText, SCRIPTS } from '../../../../recipes/campaign/data/many-scripts.js';
import { writeLadderArtifact } from '../../../../recipes/campaign/ladder-artifact.js';
import { IS_LONG } from '../../../../support/long-form.js';
import { Sandbox } from '../../../../support/sandbox.js';
import { withLlamaServer } from '../stock/llama-server.js';
import { python } from '../stock/programs.js';
import { lookupShape, writeLookupWeights } from './lookup-model.js';
import { CANDIDATE_ENDS, chooseVariation, ROWS, writeVariation } from './variations.js';

const test = ava.serial;
const SEED = Number(process.env.TRITIUM_SEED ?? 1);
/** In the manner of TinyLlama's and of Llama 2's chat models, whose spaces llama.cpp would get wrong. */
const SPACED = [
  { kind: ['llama2', 'llama', 'LlamaTokenizer', { legacy: false }], template: 'textFirst' },
  { kind: ['llama2', 'llama', 'LlamaTokenizer', { legacy: true }], template: 'instructions' },
].map((each) => ({
  ...chooseVariation(SEED, 0),
  ...{ strips: false, frame: 'first', ends: 'two', templateIn: 'file' },
  ...each,
}));
const CASES = [
  ...Array.from({ length: IS_LONG ? 150 : 15 }, (_, index) => chooseVariation(SEED, index)),
  ...SPACED,
].map((variation, index) => ({ name: `case-${index}`, variation }));

const TEXTS = [
  '',
  "Call me Ishmael. I'LL say it's 1851,\n\n12  345 a/b.\n",
  '  the whale',
  '<|turn|>the <think> whale</s>and<|im_end|>',
  'the whale <|over|>  and',
  'cafe\u0301 Éa',
  SCRIPTS.join(' '),
];
/** The model answers each with one of the candidate end tokens. */
const PROMPTS = [...'abcdefg'];
const FILLER = ' the';
const [USER, ASSISTANT] = ['user', 'assistant'].map((role) => ({ role, content: `I am the ${role}.` }));
const TOOLS = [{ type: 'function', function: { name: 'wäge', description: 'a < b', parameters: {} } }];
const CHATS = [
  { messages: [USER], generationPrompt: true },
  { messages: [USER, ASSISTANT, USER], generationPrompt: true },
  { messages: [USER, { ...ASSISTANT, thinking: 'Hm.', reasoning_content: null }] },
  { messages: [USER], tools: TOOLS },
  { messages: [USER], template: 'rag-1' },
];

/** The warnings that an export may give, each with the texts for which it excuses other ids in llama.cpp. */
const EXCUSES = [
  [/not in NFC/, (text) => text !== text.normalize()],
  [/ASCII letters only/, (text) => /[^\0-\x7f]/.test(text)],
  [/around .*"<think>"|and others/, (text) => text.includes('<')],
];

/** These excuse no chat. */
const PLAIN_EXCUSES = [
  [/prepend_scheme "always"/, (text) => /(^|>) /.test(text)],
  [/around "<\|over\|>"/, (text) => text.includes('<|over|>')],
];

const engine = createNativeEngine({ threads: 1 });
const cleanUps = [];
const box = new Sandbox({ teardown: (cleanUp) => cleanUps.push(cleanUp) });
let stockAnswers;

async function writeExport(opened, format, output) {
  const { files, differences } = await exportContents({ opened, format, output });
  await publishExport(files, { draft: box.path('draft'), output }, () => {});
  return differences;
}

async function makeCase({ name, variation }) {
  const folder = box.path(name);
  writeVariation(folder, variation, { trained: box.path('trained'), shape: lookupShape(ROWS) });
  const tokenizer = readTokenizer(folder);
  const lastId = async (text) => (await tokenizer.encode(text)).ids.at(-1);
  const follows = await Promise.all(
    PROMPTS.map(async (prompt, index) => [await lastId(prompt), CANDIDATE_ENDS[index]]),
  );
  writeLookupWeights(folder, variation.kind[1], { rows: ROWS, follows, otherwise: await lastId(FILLER) });
  await writeLadderArtifact(folder, `${folder}.artifact`, () => 4);
  await writeExport(await openModel(`${folder}.artifact`), 'hf', `${folder}.hf`);
  // AutoTokenizer drops SmolLM's splitting of digits, which tritium keeps. Its export must bring that back.
  return [
    { path: folder, isSource: true, plain: variation.kind[0] === 'smollm' },
    { path: `${folder}.hf`, isSource: false, plain: false },
  ];
}

ava.before(async () => {
  const prose = readFileSync(
    join(import.meta.dirname, '../../../../../examples/tiny-campaign/moby-dick.txt'),
    'utf8',
  );
  const training = box.write(
    'training.txt',
    mixedText(40, [...SCRIPTS, ...TEXTS.slice(1, 3)]) + prose.slice(0, 9000),
  );
  await python('tiny_tokenizers.py', 'train', training, box.path('trained'));
  const folders = [];
  for (const each of CASES) folders.push(...(await makeCase(each)));
  const questions = box.write('questions.json', { texts: TEXTS, prompts: PROMPTS, chats: CHATS, folders });
  stockAnswers = JSON.parse(await python('tokenizer_answers.py', questions));
});

ava.after.always(() => Promise.all(cleanUps.map((cleanUp) => cleanUp())));

/** Returns null where the model has no such template. */
function chatText(tokenizer, chat) {
  return renderChat(tokenizer, { ...chat, remedy: '' }).catch((error) => {
    if (/has no chat template named/.test(error.message)) return null;
    throw error;
  });
}

async function ourAnswers(path) {
  const opened = await openModel(path);
  const tokenizer = loadTokenizer(opened, opened.kind === 'folder' ? path : undefined);
  const ids = async (text, framed) => (text === null ? null : (await tokenizer.encode(text, { framed })).ids);
  const continuations = [];
  for (const prompt of PROMPTS)
    continuations.push((await generateText(engine, { ...opened, tokenizer }, { prompt, tokens: 2 })).ids);
  return {
    texts: await Promise.all(TEXTS.map((text) => ids(text, true))),
    chats: await Promise.all(CHATS.map(async (chat) => ids(await chatText(tokenizer, chat), false))),
    continuations,
  };
}

async function compareWithLlama(t, ask, { tokenizer, expected, differences }) {
  const isReported = (pattern) => differences.some((difference) => pattern.test(difference));
  const isExcused = (text, excuses = EXCUSES) =>
    excuses.some(([pattern, applies]) => isReported(pattern) && applies(text));
  const [, start = '', space = '', end = ''] =
    /write a plain prompt as "(\S*)( ?)TEXT(\S*)"/.exec(differences.join('\n')) ?? [];
  const plain = (text) => `${start}${/^$|^[ <]/.test(text) ? '' : space}${text}${end}`;
  const tokenize = async (content) => (await ask('/tokenize', { content, add_special: true })).tokens;
  for (const [index, text] of TEXTS.entries()) {
    if (!isExcused(text, [...EXCUSES, ...PLAIN_EXCUSES]))
      t.deepEqual(await tokenize(plain(text)), expected.texts[index], text);
  }

  for (const [index, chat] of CHATS.slice(0, 2).entries()) {
    const text = await chatText(tokenizer, chat);
    if (text === null) continue;
    const { prompt } = await ask('/apply-template', { messages: chat.messages });
    if (!isExcused(text)) t.deepEqual(await tokenize(prompt), expected.chats[index], prompt);
    // A template may add or drop the white space that llama.cpp would tokenise differently.
    const isSpaced = prependScheme(tokenizer) ?? isReported(/ignores lstrip/);
    const bare = (chat) => (isSpaced ? chat.replace(/\s/g, '') : chat).replace(/^<s>/, '');
    // llama.cpp takes the first token out of the text if its tokenizer will put it back.
    t.is(bare(prompt), bare(text));
  }

  for (const [index, prompt] of PROMPTS.entries()) {
    const { tokens } = await ask('/completion', {
      prompt: plain(prompt),
      n_predict: 2,
      temperature: 0,
      return_tokens: true,
    });
    const ours = expected.continuations[index];
    const name = JSON.stringify(tokenizer.tokenOf(ours[0]));
    const stopsByName = differences.some((each) => each.includes('also stops at') && each.includes(name));
    t.deepEqual(tokens, stopsByName ? ours.slice(0, 1) : ours, prompt);
  }
}

for (const { name, variation } of CASES) {
  const title = `seed ${SEED}, ${name} ${JSON.stringify(Object.values(variation))}`;
  const folder = box.path(name);

  test(`${title}: the folder, its artifact and its export give what transformers gives`, async (t) => {
    const expected = stockAnswers[folder];
    t.deepEqual(await ourAnswers(folder), expected);
    t.deepEqual(await ourAnswers(`${folder}.artifact`), expected);
    t.deepEqual(stockAnswers[`${folder}.hf`], expected);
  });

  test(`${title}: llama.cpp gives the same from its GGUF, or the export names the difference`, async (t) => {
    const opened = await openModel(`${folder}.artifact`);
    const exporting = () => writeExport(opened, 'gguf', `${folder}.gguf`);
    if (variation.ends === 'too many')
      return refuses(t, exporting, /"<\|over\|>", "<\|halt\|>", "<\|done\|>", but a GGUF can name only two/);
    const known = {
      differences: await exporting(),
      tokenizer: loadTokenizer(opened),
      expected: stockAnswers[folder],
    };
    await withLlamaServer(`${folder}.gguf`, (ask) => compareWithLlama(t, ask, known));
  });
}
