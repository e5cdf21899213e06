// Files as people, Windows and spreadsheets save them give the clean file's result, or a message that names the cause.
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { text as readWhole } from 'node:stream/consumers';
import test from 'ava';
import { readKeptHead, readKey } from '../../dist/audit/trust.js';
import { readPolicy } from '../../dist/ledger/witness-records.js';
import { planSubmission } from '../../dist/plan/load.js';
import { readSettings, readUserText } from '../../dist/platform/files/text.js';
import { signerFromSeed } from '../../dist/proofs/signed-note.js';
import { signTreeHead } from '../../dist/proofs/tree-head.js';
import { parseCampaignConfig } from '../../dist/recipes/campaign/config/schema.js';
import { isTextCorpus } from '../../dist/recipes/campaign/data/corpus.js';
import { readDocuments } from '../../dist/recipes/campaign/data/documents.js';
import { readTokenCorpus } from '../../dist/recipes/campaign/formats/token-corpus.js';
import { parseProblems } from '../../dist/recipes/experiment/math-data.js';
import { refuses, scratchFolder } from '../formats/helpers.js';
import { CONFIG, PLAN, PLAN_TEXT } from '../fuzz/samples.js';
import { frozen } from '../plan/support.js';

const utf16 = (text) => Buffer.from(`\ufeff${text}`, 'utf16le');
const crlf = (text) => text.replaceAll('\n', '\r\n');
const ENCODINGS = {
  'a byte-order mark': (text) => `\ufeff${text}`,
  CRLF: crlf,
  'UTF-16 and CRLF': (text) => utf16(crlf(text)),
  'big-endian UTF-16': (text) => utf16(text).swap16(),
};
const MARGINS = {
  'blank lines': (text) => `\n${text}\n \n\n`,
  'no final newline': (text) => text.trimEnd(),
};

const signer = signerFromSeed('example.org/log', Buffer.alloc(32, 1));
const head = signTreeHead({ size: 5, root: Buffer.alloc(32) }, signer).note;
const asJson = (value) => `${JSON.stringify(value, null, 2)}\n`;
const readPlan = (path) => planSubmission(path, { inputsMayBeMissing: true }).plan;
const readConfig = (path) => parseCampaignConfig(readSettings(path, 'config'), path);
const readIds = (path) => (isTextCorpus(path) ? 'text' : [...readTokenCorpus(path)]);
const readProblems = (path) => parseProblems(readUserText(path, 'problems'), path);

async function readTexts(path) {
  const texts = [];
  for await (const { pieces } of readDocuments(path)) texts.push(await readWhole(Readable.from(pieces)));
  return texts;
}

/** Each file's clean text, its reader, and a part of what must be read. */
const FILES = {
  'plan.yaml': [PLAN_TEXT.replace('tune', 'café'), readPlan, { name: 'café' }],
  'plan.json': [asJson({ ...PLAN, name: 'café' }), readPlan, { name: 'café' }],
  'campaign.json': [asJson({ ...CONFIG, model_dir: 'mon modèle' }), readConfig, { model_dir: 'mon modèle' }],
  'ids.json': [asJson({ train_ids: [1, 2000] }), readIds, [1, 2000]],
  'ids.txt': ['[1, 2000]\n', readIds, [1, 2000]],
  'book.txt': ['Ishmaël\n\nThe end\n', readTexts, ['Ishmaël\n\nThe end\n']],
  'texts.jsonl': ['{"text": "café"}\n{"text": "thé"}\n', readTexts, ['café', 'thé']],
  'texts.csv': ['id,text\n1,café\n2,"thé, vert"\n', readTexts, ['café', 'thé, vert']],
  'dev.jsonl': [
    '{"question": "Äpfel?", "answer": "#### 1,250"}\n{"question": "b", "answer": 2}\n',
    readProblems,
    [{ question: 'Äpfel?', answer: '1250' }, { answer: '2' }],
  ],
  'test.tsv': [
    'Äpfel?\t1,250\nb\t2\n',
    readProblems,
    [{ question: 'Äpfel?', answer: '1250' }, { answer: '2' }],
  ],
  policy: [`# café\nlog ${signer.verifierKey}\nquorum none\n`, readPolicy, { logs: [signer.verifierKey] }],
  key: [`${signer.verifierKey}\n`, (path) => [readKey(path)], [signer.verifierKey]],
  head: [head, readKeptHead, { head: { note: head } }],
};

function saver(t) {
  const folder = join(scratchFolder(t), 'Mes données');
  mkdirSync(folder);
  return (name, contents) => {
    writeFileSync(join(folder, name), contents);
    return join(folder, name);
  };
}

for (const [name, [text, read, expected]] of Object.entries(FILES)) {
  test(`${name} reads the same however it was saved`, async (t) => {
    const save = saver(t);
    const clean = await read(save(name, text));
    // In a plain text, blank lines are content.
    const forms = { ...ENCODINGS, ...(name !== 'book.txt' && MARGINS) };

    t.like(clean, expected);
    for (const [form, change] of Object.entries(forms))
      t.deepEqual(await read(save(name, change(text))), clean, form);
    if (name === 'ids.txt') return;
    await refuses(t, () => read(save(name, Buffer.from(text, 'utf16le'))), /save the file as UTF-8$/);
    await refuses(t, () => read(save(name, Buffer.from(`\né${text}`, 'latin1'))), /:2: this is not UTF-8/);
  });
}

test('a whole number may be written 1e3 or 40.0', (t) => {
  const save = saver(t);
  const config = asJson(CONFIG)
    .replace('"steps": 40', '"steps": 1e3')
    .replace('"warmup_steps": 4', '"warmup_steps": 40.0');

  t.like(frozen('parallel: 1e3\nstages: {a: {run: x, retries: 40.0}}'), {
    parallel: 1000,
    stages: [{ retries: 40 }],
  });
  t.like(readConfig(save('campaign.json', config)), { steps: 1000, schedule: { warmup_steps: 40 } });
  for (const name of ['ids.json', 'ids.txt']) t.deepEqual(readIds(save(name, '[1e3, 40.0]')), [1000, 40]);
});

test('a duration may be written as people, clocks and Slurm write it', async (t) => {
  const hours = { '8 h': 8, '1h30m': 1.5, '8 Hours': 8, '08:00:00': 8, '0:30:00': 0.5, '1-12:00:00': 36 };

  for (const [written, count] of Object.entries(hours)) {
    const { budget } = parseCampaignConfig(JSON.stringify({ ...CONFIG, budget: written }), 'campaign.json');
    t.is(budget.wall_ms, count * 3_600_000);
    t.deepEqual(frozen(`budget: ${written}\nstages: {a: {run: x}}`).budget, budget);
  }
  await refuses(t, () => frozen('budget: 08:30\nstages: {a: {run: x}}'), /ambiguous; write 8h30m or 8m30s$/);
});

test("an answer's thousands may be separated in any unambiguous way", async (t) => {
  const answerOf = (written) => parseProblems(`a\t${written}\nb\t1`, 'test.tsv')[0].answer;

  for (const written of [
    '1,250,000',
    '1 250 000',
    '1\u2009250\u2009000',
    '1’250’000',
    '1.250.000',
    '125e4',
    '1.250000E+06',
  ])
    t.is(answerOf(written), '1250000');
  await refuses(t, () => answerOf('1.25E+06'), /may have been rounded/);
});

test("a spreadsheet's million empty rows change nothing", (t) => {
  t.is(parseProblems(`a\t1\nb\t2\n${'\t\r\n'.repeat(1 << 20)}`, 'test.tsv').length, 2);
});

test('token ids are known after any amount of other data, and text is not taken for them', async (t) => {
  const save = saver(t);
  const late = JSON.stringify({ about: 'x'.repeat(70_000), train_ids: [1, 2] });

  t.deepEqual(readIds(save('ids.txt', late)), [1, 2]);
  t.deepEqual(readIds(save('ids.jsonl', `${late}\n`)), [1, 2]);
  t.is(readIds(save('notes.txt', '[1, 2] and [3] are references.')), 'text');
  t.is(readIds(save('texts.jsonl', `${JSON.stringify({ text: late })}\n`)), 'text');
  t.is(readIds(save('lines', '{"text": "a"}\n{"text": "b"}\n')), 'text');
  for (const text of ['Call me Ishmael.', '{"body": "a"}\n{"body": "b"}\n'])
    await refuses(t, () => readIds(save('book', text)), /if it is text, name it \.txt or \.jsonl$/);
});

test("a plan's strings keep their leading zeros, and keys that are the same text are duplicates", async (t) => {
  const plan = frozen('ignore: [2024]\nslurm: {account: 0042, partition: 1e3}\nstages: {a: {run: x}}');

  t.like(plan, { ignore: ['2024'], stages: [{ slurm: { account: '0042', partition: '1e3' } }] });
  await refuses(
    t,
    () => frozen('stages:\n  1: {run: x}\n  "1": {run: y}'),
    /^3:3: the key "1" is written twice/,
  );
  await refuses(t, () => frozen('stages: {a: {run: x}, __proto__: {run: y}}'), /no key may be __proto__/);
});

test('NaN and a repeated key stay refused', async (t) => {
  const config = (edit) => parseCampaignConfig(JSON.stringify(CONFIG).replace('"lr":0.001', edit), 'c');

  await refuses(t, () => config('"lr":NaN'), /^c:1: NaN is not a number/);
  await refuses(t, () => config('"lr":1,"lr":2'), /the key "lr" has two values/);
  await refuses(t, () => frozen('stages: {a: {run: x, retries: .nan}}'), /must be a whole number/);
});
