import { execFileSync } from 'node:child_process';
import { cpSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import test from 'ava';
import { checkTextField, isTextCorpus, readCorpus } from '../../../../dist/recipes/campaign/data/corpus.js';
import { readDocuments } from '../../../../dist/recipes/campaign/data/documents.js';
import { readTextTokens } from '../../../../dist/recipes/campaign/data/tokenize.js';
import { readModelFolder } from '../../../../dist/recipes/campaign/model/folder.js';
import { readTokenizer } from '../../../../dist/recipes/campaign/model/tokenizer.js';
import { refuses } from '../../../formats/helpers.js';
import { Sandbox } from '../../../support/sandbox.js';
import { TEACHER } from '../tiny-example.js';

/** Written by pyarrow, in fixtures/make_parquet.py. */
const parquet = (name) => readFileSync(join(import.meta.dirname, 'fixtures', `${name}.parquet`));
const TEXTS = ['Call me Ishmael.', 'She said, "猫";\nthen left.', 'Call me Ishmael.', 'The end'];
const quoted = (text) => `"${text.replaceAll('"', '""')}"`;
const lines = (records) => records.map((record) => `${JSON.stringify(record)}\n`).join('');
const JSONL = lines(TEXTS.map((text, id) => ({ id, text })));
const table = (delimiter, header = `id${delimiter}text`) =>
  [header, ...TEXTS.map((text, id) => `${id}${delimiter}${quoted(text)}`), ''].join('\n');

async function readTexts(path, options) {
  const texts = [];
  for await (const { pieces } of readDocuments(path, options)) {
    let text = '';
    for await (const piece of pieces) text += piece;
    if (text !== '') texts.push(text);
  }
  return texts;
}

test('every format gives the same documents, and counts as text', async (t) => {
  const box = new Sandbox(t);
  const [firstHalf, secondHalf] = [JSONL.slice(0, 30), JSONL.slice(30)];
  const files = {
    'a.jsonl.gz': Buffer.concat([gzipSync(firstHalf), gzipSync(secondHalf)]),
    'c4.json.gz': gzipSync(JSONL),
    'packed.jsonl': gzipSync(JSONL),
    'lines.txt': JSONL,
    'lines.json': JSONL,
    'missing.jsonl': lines([{ text: null }, { text: null, messages: null }]) + JSONL,
    'part-00000': JSONL,
    'a.csv': table(','),
    'a.CSV.gz': gzipSync(table(',')),
    'a.tsv': table('\t'),
    'typed.csv': table(', '),
    'excel.csv': `\ufeffsep=;\nReviews, "2024";\n;\n${table(';', 'id;Text;')};;\n`.replaceAll('\n', '\r\n'),
    'unicode.tsv': Buffer.from(`\ufeff${table('\t')}`, 'utf16le'),
    'joined.csv': table(',').replace('\n2,', '\nid,text\n2,'),
    'one-column.csv': `text\n${TEXTS.map(quoted).join('\n')}`,
    ...Object.fromEntries(
      ['snappy', 'zstd', 'gzip', 'brotli'].map((codec) => [`${codec}.parquet`, parquet(codec)]),
    ),
    'blob-without-name': parquet('snappy'),
  };

  for (const [name, contents] of Object.entries(files)) {
    const path = box.write(name, contents);
    t.deepEqual(await readTexts(path), TEXTS, name);
    t.true(isTextCorpus(path), name);
  }
  t.deepEqual(await readTexts(box.write('book.txt.gz', gzipSync('{one}\r\ntwo'))), ['{one}\ntwo']);
  t.deepEqual(await readTexts(box.write('bare.tsv', 'text\tn\n"Hi," I said\t1\n5" nail\t2\n')), [
    '"Hi," I said',
    '5" nail',
  ]);
  t.deepEqual(await readTexts(box.write('table-00000', table(','))), TEXTS);
  t.deepEqual(await readTexts(box.write('notes', 'Text\nand more')), ['Text\nand more']);
  t.false(isTextCorpus(box.write('ids.json', { text: 'about', train_ids: [1, 2] })));
});

test('a data set that mixes texts and chats gives both', async (t) => {
  const box = new Sandbox(t);
  const messages = [
    { role: 'user', content: 'Hi' },
    { role: 'assistant', content: 'Ahoy' },
  ];
  const jsonl = lines([
    { text: null, messages },
    { text: 'The end', messages: null },
  ]);

  for (const path of [box.write('a.jsonl', jsonl), box.write('a.parquet', parquet('mixed'))]) {
    const found = [];
    for await (const { chat, pieces } of readDocuments(path)) found.push(chat?.messages ?? pieces);
    t.deepEqual(found, [messages, ['The end']], path);
    t.deepEqual(await readTexts(path, { field: 'text' }), ['The end'], path);
  }
});

test('a named field finds records under any name and in a pipe, and is refused where it has no effect', async (t) => {
  const box = new Sandbox(t);
  const body = lines(TEXTS.map((body) => ({ body })));
  for (const path of [box.write('a.dat', body), box.write('a.txt', table(',', 'id,body'))]) {
    t.deepEqual(await readTexts(path, { field: 'body' }), TEXTS);
    t.notThrows(() => checkTextField('--text-field', 'body', [box.write('held-out.txt', 'Plain.'), path]));
  }
  execFileSync('mkfifo', [box.path('pipe')]);
  box.write('a.gz', gzipSync(body));
  const writer = box.spawn('sh', ['-c', 'cat a.gz > pipe']);
  t.deepEqual(await readTexts(box.path('pipe'), { field: 'body' }), TEXTS);
  await writer.done;

  box.write('books/a.txt', 'The body, they said.');
  for (const path of [box.path('books'), box.path('books/a.txt'), box.write('ids.json', [1, 2])])
    await refuses(
      t,
      () => checkTextField('--text-field', 'body', [path]),
      /^--text-field "body" has no effect on \//,
    );
});

test("a data set's folder is read without its README and index, but as before for a campaign of 0.1.0", async (t) => {
  const box = new Sandbox(t);
  const readme = 'About this data set, at length.';
  box.write('set/README.md', readme);
  box.write('set/data/0.parquet', parquet('zstd'));
  box.write('set/data/1.csv.gz', gzipSync(table(',')));
  box.write('set/index.csv', 'file,rows\n0.parquet,6\n');
  const skipped = [];

  const texts = await readTexts(box.path('set'), { onSkipped: (files) => skipped.push(...files) });

  t.deepEqual(texts, [...TEXTS, ...TEXTS]);
  t.deepEqual(skipped, [box.path('set/README.md'), box.path('set/index.csv')]);
  const request = {
    path: box.path('set'),
    seqLen: 1,
    key: 'corpus',
    modelFolder: TEACHER,
    tokenizer: { version: 1 },
  };
  const { tokens } = await readCorpus(readModelFolder(TEACHER), request);
  t.is(await readTokenizer(TEACHER).decode([...tokens]), readme);
  box.write('only/LICENSE.txt', 'MIT');
  box.write('only/a.csv', 'review\nGood\n');
  await refuses(
    t,
    () => readTexts(box.path('only')),
    /a\.csv:1: there is no "text" among the columns \["review"\]/,
  );
});

test("chats go through the model's template, from JSONL and from Parquet, on any day", async (t) => {
  const box = new Sandbox(t);
  cpSync(join(TEACHER, 'tokenizer.json'), box.path('model/tokenizer.json'));
  const plain = readTokenizer(TEACHER);
  const encode = async (text) => (await plain.encode(text)).ids;
  const [end] = await encode('.');
  box.write('model/config.json', { eos_token_id: end });
  const chats = [
    {
      messages: [
        { role: 'user', content: 'Hi' },
        { role: 'assistant', content: 'Ahoy' },
      ],
    },
    {
      messages: [{ role: 'assistant', tool_calls: [{ name: 'dive', depth: 40 }] }],
      tools: [{ name: 'dive' }],
    },
  ];
  const paths = [box.write('chats.jsonl', lines(chats)), box.write('chats.parquet', parquet('chats'))];
  const read = (path) => readTextTokens(path, readTokenizer(box.path('model')));
  await refuses(t, () => read(paths[0]), /chats\.jsonl:1 is a chat, but .*model has no chat template/);
  const template = `{{ strftime_now('%Y') }}{% if tools %} with {{ tools[0].name }}{% endif %}{% for m in messages %} {{ m.role }}: {{ m.content if m.content else m.tool_calls[0].depth + 2 }}{% endfor %}`;
  const expected = [
    ...(await encode('2024 user: Hi assistant: Ahoy')),
    end,
    ...(await encode('2024 with dive assistant: 42')),
  ];

  box.write('model/chat_template.jinja', template);
  for (const path of paths) t.deepEqual([...(await read(path))], expected);
  box.write('model/chat_template.jinja', `${template}.`);
  t.deepEqual([...(await read(paths[0]))], [...expected, end]);

  box.write('model/chat_template.jinja', '{{ enable_thinking }} {{ style is defined }}');
  const variables = { enable_thinking: false, style: null };
  const asked = box.write('asked.jsonl', lines([{ ...chats[0], chat_template_kwargs: variables }]));
  t.deepEqual([...(await read(asked))], await encode('False False'));
});

test('what is no corpus, or a damaged one, is refused for what it is', async (t) => {
  const box = new Sandbox(t);
  box.write('inside.txt', 'text');
  const pointer = `version https://git-lfs.github.com/spec/v1\noid sha256:${'0'.repeat(64)}\nsize 9\n`;
  const shareGpt = lines([{ conversations: [{ from: 'human', value: 'Hi' }] }]);

  for (const [name, contents, message, field] of [
    ['paper.txt', '%PDF-1.4\n1 0 obj\n', /paper\.txt is a PDF; .*pdftotext/],
    ['pointer.txt', pointer, /is a Git LFS pointer, not the data; run `git lfs pull`/],
    ['pointer.parquet', pointer, /is a Git LFS pointer/],
    ['a.xlsx', 'PK\x03\x04', /is a zip archive or an Office document/],
    ['a.tar.gz', execFileSync('tar', ['-cz', 'inside.txt'], { cwd: box.work }), /is a tar archive/],
    ['a.jsonl.zst', Buffer.from([0x28, 0xb5, 0x2f, 0xfd]), /is compressed with Zstandard; unpack it/],
    ['cut.jsonl.gz', gzipSync(JSONL).subarray(0, -12), /is a damaged or cut gzip file/],
    ['cut.parquet', parquet('snappy').subarray(0, -12), /is a damaged or cut Parquet file/],
    ['lz4.parquet', parquet('lz4'), /is compressed with LZ4/],
    ['a.parquet', parquet('snappy'), /no "body" among the columns \["id","text","image"\]/, 'body'],
    ['a.parquet', parquet('snappy'), /a\.parquet, row 1: "image" is not a string/, 'image'],
    ['a.csv', 'id;review\n1;Good\n', /a\.csv:1: there is no "text" among the columns \["id","review"\]/],
    ['a.csv', 'id,kind,body\n1,text,Good\n2,link,Bad\n', /a\.csv:1: there is no "text" among the columns/],
    ['a.csv', 'id,body\n1,"A\ntext\nin lines"\n', /a\.csv:1: there is no "text" among the columns/],
    ['a.csv', 'text,text\na,b\n', /two columns are named "text"/],
    [
      'a.csv',
      'Title\nid,text\n1,"a\nb"\n\n2,one, two\n',
      /a\.csv:6: this row has 3 cell\(s\), but the header has 2/,
    ],
    ['a.csv', 'id,text\n1,a\n2,"b\n3,c\n', /a\.csv:\d: a quote is opened and not closed/],
    ['a.tsv', 'text\tn\n"Open\t1\nSay "x" now\t2\n', /a\.tsv:2: a quote is opened and not closed/],
    ['a.csv', Buffer.from('text\ncafé\n', 'latin1'), /a\.csv:2: this is not UTF-8/],
    [
      'a.csv',
      `messages\n${quoted('[{"role": "user"}]')}`,
      /is a chat that was saved as a string/,
      'messages',
    ],
    ['lines.txt', '{"body": "a"}\n', /lines\.txt:1: there is no "text" among the keys/],
    ['array.txt', '[\n  {"text": "a"}\n]\n', /array\.txt is a JSON array/],
    ['array.json', '[{"text": "a"}]', /array\.json is a JSON array/],
    ['indented', '{\n  "text": "a"\n}\n', /indented:1: this line is not JSON/],
    ['damaged', '{"text": "a"}\n{"te\n{"text": "b"}\n', /damaged:2: this line is not JSON/],
    [
      'a.jsonl',
      '{"messages": [{"role": "user", "content": ""}], "chat_template_kwargs": 1}',
      /not an object/,
    ],
    ['a.jsonl', shareGpt, /a\.jsonl:1: "conversations" is a chat in ShareGPT's form/, 'conversations'],
    ['a.jsonl', '{"messages": ["Hi"]}', /its item 1 is no chat message/],
  ]) {
    const path = box.write(name, contents);
    t.true(isTextCorpus(path), name);
    await refuses(t, () => readTexts(path, { field }), message);
  }
});
