// test/slow/recipes/campaign/tokenizer/ compares with transformers and llama.cpp. These need neither.
import { rmSync } from 'node:fs';
import test from 'ava';
import { readCorpus } from '../../../../dist/recipes/campaign/data/corpus.js';
import { absmeanTexts, sampledTexts } from '../../../../dist/recipes/campaign/distill/texts.js';
import { createNativeEngine } from '../../../../dist/recipes/campaign/engine/native.js';
import { ggufTokenizer } from '../../../../dist/recipes/campaign/export/gguf-tokenizer.js';
import { hfDifferences, hfTokenizerTexts } from '../../../../dist/recipes/campaign/export/hf-tokenizer.js';
import { generateText } from '../../../../dist/recipes/campaign/inference/generate.js';
import { readModelFolder } from '../../../../dist/recipes/campaign/model/folder.js';
import { readTokenizer } from '../../../../dist/recipes/campaign/model/tokenizer.js';
import { renderTemplate } from '../../../../dist/recipes/campaign/tokenizer/jinja.js';
import { refuses } from '../../../formats/helpers.js';
import { Sandbox } from '../../../support/sandbox.js';
import { randomTokens } from '../campaign-folder.js';
import { A, B, BOS, C, D, E, EOS, letterTokenizer, OVER, writeLetterModel } from './letters.js';

function letterModel(t, options) {
  const box = new Sandbox(t);
  const folder = writeLetterModel(box, 'model', options);
  const model = readModelFolder(folder);
  return {
    box,
    folder,
    model,
    async windows(documents, seqLen = 4) {
      const path = box.write('text.jsonl', documents.map((text) => JSON.stringify({ text })).join('\n'));
      return [...(await readCorpus(model, { path, seqLen, key: 'corpus', modelFolder: folder }))];
    },
    async prompt(request) {
      const writer = { model, tokenizer: readTokenizer(folder) };
      const asked = { prompt: 'a', tokens: 1, ...request };
      return (await generateText(createNativeEngine({ threads: 1 }), writer, asked)).prompt_ids;
    },
    gguf: async () => ggufTokenizer(readTokenizer(folder), 8),
  };
}

const framedBy = (...frame) => ({ files: { 'tokenizer.json': letterTokenizer(frame) } });

test('each window and each document starts with the first token, once, and no text is lost', async (t) => {
  const { windows } = letterModel(t);

  t.deepEqual(await windows(['abcde', 'a', '<s>bcde', 'aa']), [
    [BOS, A, B, C],
    [BOS, D, E, EOS],
    [BOS, A, EOS, BOS],
    [BOS, B, C, D],
    [BOS, E, EOS, BOS],
  ]);
  await refuses(t, () => windows(['abc'], 1), /seq_len 1 leaves no room/);
  t.deepEqual(await letterModel(t, framedBy('$A')).windows(['ab', 'c']), [[A, B, EOS, C]]);
  t.deepEqual(await letterModel(t, framedBy('</s>', '$A')).windows(['a', 'b']), [[EOS, A, EOS, B]]);
});

test("so do distill's training, validation and held-out windows", async (t) => {
  const { box, folder, model } = letterModel(t);
  const text = box.write(
    'text.txt',
    randomTokens(700)
      .map((token) => 'abcde'[token % 5])
      .join(''),
  );
  const request = { modelFolder: folder, text, seqLen: 8 };

  const [{ split: ladder }, { split: absmean }] = [
    await sampledTexts(request, model, { turns: 8, share: 0 }),
    await absmeanTexts({ ...request, heldOut: box.write('other.txt', 'e'.repeat(20)) }, model, 8),
  ];

  for (const windows of [
    ladder.training,
    ladder.validation,
    ladder.heldOut,
    absmean.training,
    absmean.heldOut,
  ])
    t.deepEqual(new Set([...windows].map((window) => window.lastIndexOf(BOS))), new Set([0]));
});

test('an added token that has no row is refused by name, but only where it is used', async (t) => {
  const { prompt, windows, gguf } = letterModel(t, { config: { pad_token: '<pad>' } });

  t.deepEqual(await prompt(), [BOS, A]);
  t.false('tokenizer.ggml.padding_token_id' in (await gguf()).metadata);
  await refuses(t, () => prompt({ prompt: 'a<pad>' }), /the prompt has the token "<pad>" \(8\)/);
  await refuses(t, () => windows(['abc<pad>']), /text\.jsonl has the token "<pad>"/);
});

test('named templates are chosen by name, and all reach a GGUF', async (t) => {
  const files = {
    'chat_template.jinja': '{{ bos_token }}b{{ messages[0].content }}\r\n',
    'additional_chat_templates/my-rag.jinja': 'c{{ messages[0].content }}',
    'additional_chat_templates/notes.txt': 'not a template',
  };
  const { prompt, gguf } = letterModel(t, { files });

  t.deepEqual(await prompt({ chat: true }), [BOS, B, A]);
  t.deepEqual(await prompt({ chatTemplate: 'my-rag' }), [C, A]);
  await refuses(t, () => prompt({ chatTemplate: 'rag' }), /named "rag", only \["default","my-rag"\]/);
  t.like(await gguf(), {
    metadata: {
      'tokenizer.chat_template': '{{ bos_token }}b{{ messages[0].content }}\n',
      'tokenizer.chat_template.my_rag': 'c{{ messages[0].content }}',
      'tokenizer.chat_templates': ['my_rag'],
    },
    differences: [],
  });
});

test('a template writes dates and values as Python does', async (t) => {
  const date = '%d %B %Y, %a %-d %b %y, %j, %I:%M %p, %T%%';
  const value = { a: [true, null, 1.5, "it's", 'é\n\u00a0'] };
  const template = `{{ strftime_now("${date}") }} {{ value }} {{ none ~ false }} {{ true | string }}{{ nothing }}`;

  // What Python 3.11 and Jinja 3.1 give.
  t.is(
    await renderTemplate(template, { value }, new Date(2025, 1, 3, 0, 5, 9)),
    String.raw`03 February 2025, Mon 3 Feb 25, 034, 12:05 AM, 00:05:09% {'a': [True, None, 1.5, "it's", 'é\n\xa0']} NoneFalse True`,
  );
  // Llama 3's template trims the content of a turn that only calls a tool, and so has none.
  t.is(await renderTemplate('[{{ turn.content | trim }}]', { turn: {} }, new Date()), '[]');
  await t.throwsAsync(renderTemplate('{{ strftime_now("%U") }}', {}, new Date()), { message: /%U/ });
});

test('a template that adds a list or a number to a string fails, as in Python', async (t) => {
  const render = (template, content) => renderTemplate(template, { content, eos_token: '</s>' }, new Date());
  const turn = "{{ content + ' [/INST]' + content }}";

  t.is(await render(turn, 'Hi'), 'Hi [/INST]Hi');
  t.is(await render("{{ 'n=' + (content + [1 + 1.5]) | string }}", [1]), 'n=[1, 2.5]');
  await t.throwsAsync(render(turn, [{ type: 'text', text: 'Hi' }]), {
    message: "it needs a string, but got [{'type': 'text', 'text': 'Hi'}]",
  });
  await t.throwsAsync(render("{{ '[INST]' + ' ' + content }}", 42), { message: /but got 42$/ });
  for (const sum of ['content + eos_token', 'eos_token + content', '(eos_token | trim) + content[0]'])
    await t.throwsAsync(
      render(`{{ ${sum} }}`, [{ text: 'Hi' }]),
      { message: /needs a string, but got/ },
      sum,
    );
  const nested =
    '{% macro end(text) %}{{ text + eos_token }}{% endmacro %}{{ content + end(content + content) }}';
  t.is(await render(`${nested} {{ 0.5 + 0.5 }} {{ [1.0] + [2] }}`, 'a'), 'aaa</s> 1.0 [1.0, 2]');
});

test('settings may be written as Python and editors write them', async (t) => {
  const settings =
    '\ufeff{\r\n"model_max_length": Infinity, "pad_token": null, "add_prefix_space": null,\r\n';
  const files = {
    'tokenizer_config.json': `${settings}"extra_special_tokens": {}, "eos_token": {"content": "<|over|>"}}`,
  };

  t.deepEqual(readTokenizer(letterModel(t, { files }).folder).special.stops, [OVER]);
});

test("a class's default token that the files lack does not end or separate texts", async (t) => {
  const { folder, windows } = letterModel(t, { config: { tokenizer_class: 'Qwen2Tokenizer' } });

  t.deepEqual(readTokenizer(folder).special.stops, [EOS]);
  t.deepEqual(await windows(['ab', 'c']), [[BOS, A, B, EOS]]);
});

test("an export's settings list the added tokens of every file", (t) => {
  const { folder } = letterModel(t, { config: { added_tokens_decoder: { 8: { content: '<think>' } } } });

  const texts = hfTokenizerTexts(readTokenizer(folder), 9);

  t.like(JSON.parse(texts['tokenizer_config.json']).added_tokens_decoder, {
    [OVER]: { content: '<|over|>', special: true },
    8: { content: '<think>', special: false },
  });
});

test('an export says where AutoTokenizer will not follow it', (t) => {
  const tokenizer = readTokenizer(letterModel(t).folder);

  t.deepEqual(hfDifferences(tokenizer, 'llama'), []);
  t.regex(hfDifferences(tokenizer, 'qwen2').join(), /as Qwen2Tokenizer does/);
});

test('a vocabulary without tokenizer.json is refused with the way to make one', async (t) => {
  const { box, prompt } = letterModel(t, { files: { 'tokenizer.model': 'pieces' } });
  rmSync(box.path('model/tokenizer.json'));

  await refuses(t, prompt, /has tokenizer\.model but no tokenizer\.json; .*save_pretrained/);
});

const withTemplate = (settings) => ({ config: { chat_template: '{{ messages[0].content }}', ...settings } });
const chat = ({ prompt }) => prompt({ prompt: 'a</s>', chat: true });
const gguf = (model) => model.gguf();

for (const [what, options, action, message] of [
  [
    'split_special_tokens',
    withTemplate({ split_special_tokens: true }),
    chat,
    /split_special_tokens.*"<\/s>"/,
  ],
  [
    'sanitize_control_tokens',
    withTemplate({ sanitize_control_tokens: true }),
    chat,
    /sanitize_control_tokens/,
  ],
  [
    'a template that raises',
    withTemplate({ chat_template: '{{ raise_exception("no") }}' }),
    chat,
    /failed \(no\)/,
  ],
  ['a token that is a number', { config: { pad_token: 0 } }, chat, /tokenizer_config\.json.*pad_token/],
  ['a decoder that is a list', { config: { added_tokens_decoder: ['a'] } }, chat, /added_tokens_decoder/],
  [
    'an id that is text',
    { files: { 'added_tokens.json': { a: 'b' } } },
    chat,
    /added_tokens\.json.*token id/,
  ],
  ['a GGUF with two first tokens', framedBy('<s>', '<|over|>', '$A'), gguf, /"<s>", "<\|over\|>" at one end/],
  ['a GGUF whose last token is no end', framedBy('$A', '<s>'), gguf, /adds "<s>" after a text/],
]) {
  test(`${what} is refused by name`, (t) => refuses(t, () => action(letterModel(t, options)), message));
}
