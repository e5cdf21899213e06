import { cpSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { readPieces } from '../../../../dist/recipes/campaign/data/readers/text.js';
import { collectIds, readTextTokens, streamIds } from '../../../../dist/recipes/campaign/data/tokenize.js';
import { readTokenizer } from '../../../../dist/recipes/campaign/model/tokenizer.js';
import { refuses } from '../../../formats/helpers.js';
import { Sandbox } from '../../../support/sandbox.js';
import { mixedText } from './many-scripts.js';

const TEACHER = join(import.meta.dirname, '../../../../examples/tiny-campaign/teacher');
const plain = readTokenizer(TEACHER);
const END = 7;
const READ_BYTES = 1 << 16;

function tokenizerWith(box, files = { 'config.json': { eos_token_id: [END, 8] } }) {
  cpSync(join(TEACHER, 'tokenizer.json'), box.path('model/tokenizer.json'));
  for (const [name, contents] of Object.entries(files)) box.write(`model/${name}`, contents);
  return readTokenizer(box.path('model'));
}

async function joined(...texts) {
  const encoded = await Promise.all(texts.map((text) => plain.encode(text)));
  return Uint32Array.from(encoded.flatMap(({ ids }) => [END, ...ids]).slice(1));
}

test('batches give the ids of the whole text', async (t) => {
  const text = mixedText(700);
  const chunks = [];

  for await (const chunk of streamIds([text], plain, 4100)) chunks.push(chunk);

  t.true(chunks.length > 3);
  t.deepEqual(await collectIds(chunks), await joined(text));
});

test('a character or a line ending may lie across two reads', (t) => {
  const box = new Sandbox(t);
  const start = 'a'.repeat(READ_BYTES - 1);
  const read = (contents) => [...readPieces(box.write('text.txt', contents))].join('');

  t.is(read(`${start}\r\nb\rc\r`), `${start}\nb\nc\n`);
  t.is(read(`${start}😀`), `${start}😀`);
  t.is(read(Buffer.from(`\ufeff${start.slice(1)}😀`, 'utf16le').swap16()), `${start.slice(1)}😀`);
});

test("a folder's documents are joined by end-of-text, in order of name, and the rest is named", async (t) => {
  const box = new Sandbox(t);
  box.write(
    'texts/b/2.JSONL',
    '\ufeff{"text": "third\\r\\n", "id": 1}\r\n\r\n{"text": ""}\n\ufeff{"text": "四"}',
  );
  for (const [name, text] of Object.entries({
    'c.md': 'last',
    'b/1.txt': 'second',
    'a.txt': 'first',
    'b/0.txt': '',
  }))
    box.write(`texts/${name}`, text);
  for (const name of ['.hidden.txt', '.cache/x.txt', 'd.pdf']) box.write(`texts/${name}`, 'not read');
  const leftOut = [];

  const ids = await readTextTokens(box.path('texts'), tokenizerWith(box), {
    onSkipped: (files) => leftOut.push(...files),
  });

  t.deepEqual(ids, await joined('first', 'second', 'third\r\n', '四', 'last'));
  t.deepEqual(leftOut, [box.path('texts/d.pdf')]);
});

test('another field may be named, and what is not needed is not read', async (t) => {
  const box = new Sandbox(t);
  const path = box.write('a.jsonl', '{"body": "Call me Ishmael."}\nnot JSON');

  t.deepEqual(
    await readTextTokens(path, plain, { field: 'body', limit: 3 }),
    (await joined('Call me Ishmael.')).slice(0, 3),
  );
});

test("a chat model's documents are parted by end-of-text, not by the end of a turn", (t) => {
  const definition = JSON.parse(readFileSync(join(TEACHER, 'tokenizer.json'), 'utf8'));
  const flags = { single_word: false, lstrip: false, rstrip: false, normalized: false, special: true };
  definition.added_tokens = ['<|endoftext|>', '<|im_end|>'].map((content, index) => ({
    id: 1024 + index,
    content,
    ...flags,
  }));

  const { special } = tokenizerWith(new Sandbox(t), {
    'tokenizer.json': definition,
    'tokenizer_config.json': { eos_token: { content: '<|im_end|>' } },
  });

  t.like(special, { endOfText: 1024, eos: 1025, stops: [1025, 1024] });
});

const GOOD = '{"text": "a"}\n\n';

for (const [what, name, contents, message] of [
  ['a line that is not JSON', 'a.jsonl', `${GOOD}{"text": "b",}`, /a\.jsonl:3: this line is not JSON/],
  ['a list', 'a.jsonl', `${GOOD}["b"]`, /a\.jsonl:3: this line is not an object/],
  [
    'a missing field',
    'a.jsonl',
    `${GOOD}{"body": "b"}`,
    /a\.jsonl:3: there is no "text" among the keys \["body"\]/,
  ],
  ['a field that is a number', 'a.jsonl', `${GOOD}{"text": 1}`, /a\.jsonl:3: "text" is not a string/],
  ['half a character', 'a.jsonl', `${GOOD}{"text": "\\ud83d"}`, /a\.jsonl:3: .* half of a surrogate pair/],
  [
    'Latin-1',
    'a.txt',
    Buffer.from(`${'\r\n'.repeat(READ_BYTES)}café.`, 'latin1'),
    /a\.txt:65537: this is not UTF-8/,
  ],
  ['a cut last character', 'a.txt', Buffer.from('a\n猫').subarray(0, -1), /a\.txt:2: this is not UTF-8/],
  ['NUL', 'a.txt', 'a\nb\0', /a\.txt:2: this holds NUL bytes/],
  ['only what save_to_disk writes', 'data-00000-of-00001.arrow', '', /holds Arrow files; .*to_parquet/],
  ['no text file', 'a.jsonl.zst', '', /holds no \.txt/],
  ['two documents but no end-of-text token', 'a.jsonl', GOOD + GOOD, /a\.jsonl:3 is a second document/],
]) {
  test(`text with ${what} is refused`, async (t) => {
    const box = new Sandbox(t);
    box.write(name, contents);
    await refuses(t, () => readTextTokens(box.work, plain), message);
  });
}
