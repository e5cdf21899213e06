// The rules by which windows are written, with samplers that follow a script in place of a model.
import { createHash } from 'node:crypto';
import { cpSync } from 'node:fs';
import test from 'ava';
import {
  encodeWindows,
  readWindow,
  textHeader,
  textOffset,
} from '../../../../dist/recipes/campaign/formats/teacher-text.js';
import { readTokenizer } from '../../../../dist/recipes/campaign/model/tokenizer.js';
import {
  OPENING_WEIGHTS,
  tokeniseOpenings,
} from '../../../../dist/recipes/campaign/teacher-text/openings.js';
import { countOpenings, writeBatch } from '../../../../dist/recipes/campaign/teacher-text/writing.js';
import { Sandbox } from '../../../support/sandbox.js';
import { TEACHER } from '../tiny-example.js';
import { BOS, EOS, OVER, writeLetterModel } from '../tokenizer/letters.js';

const [START, END_OF_TEXT, END_OF_TURN, NEWLINE, OPENING] = [1, 2, 3, 4, 5];
const FIRST_WORD = 100;

function planOf(kind, seqLen, start = []) {
  const byKind = new Map([[kind, [[OPENING]]]]);
  const special = new Set([START, END_OF_TEXT, END_OF_TURN]);
  const openings = {
    byKind,
    start,
    separator: [END_OF_TEXT],
    newline: [NEWLINE],
    special,
    endOfText: END_OF_TEXT,
  };
  return { seqLen, seed: 0n, openings };
}

/** Returns the tokens that the first window's model was fed, if it samples `script(position)` at each. */
async function fed(plan, script) {
  const seen = [];
  async function sampleNext({ position, tokens }) {
    seen.push(tokens[0]);
    return [script(position + 1)];
  }
  await writeBatch({ sampleNext }, plan, { first: 0, windows: 1 });
  return seen;
}

test('plain text goes on past two end tokens, and the third starts another document', async (t) => {
  const script = (position) => (position % 2 === 0 ? END_OF_TURN : FIRST_WORD);

  t.deepEqual(await fed(planOf('news', 13, [START]), script), [
    ...[START, OPENING, NEWLINE, FIRST_WORD, NEWLINE, FIRST_WORD, END_OF_TEXT],
    ...[START, OPENING, FIRST_WORD, NEWLINE, FIRST_WORD],
  ]);
});

test('a chat goes on past the end of a turn, and starts again at the end of the text', async (t) => {
  const script = (position) => [0, END_OF_TURN, FIRST_WORD, END_OF_TEXT][position] ?? FIRST_WORD;

  t.deepEqual(await fed(planOf('chat', 7), script), [
    OPENING,
    END_OF_TURN,
    FIRST_WORD,
    END_OF_TEXT,
    OPENING,
    FIRST_WORD,
  ]);
});

test('a loop ends its document, and text that only reuses its words does not', async (t) => {
  const looping = await fed(planOf('chat', 100), (position) => FIRST_WORD + (position % 7));
  const varied = await fed(
    planOf('chat', 100),
    (position) => FIRST_WORD + (position % 40 === 0 ? position : 0),
  );

  t.deepEqual(looping.slice(63, 66), [FIRST_WORD, END_OF_TEXT, OPENING]);
  t.false(varied.includes(END_OF_TEXT));
});

test('most plain windows start mid-document, after any first token, and no chat does', async (t) => {
  const counting = {
    sampleNext: async ({ position, tokens }) => tokens.map(() => FIRST_WORD + position + 1),
  };
  const write = (kind) => writeBatch(counting, planOf(kind, 32, [START]), { first: 0, windows: 400 });
  const isCut = (window) => window[1] !== OPENING;

  const windows = await write('news');

  const cut = windows.filter(isCut);
  t.true(cut.length > 270 && cut.length < 330);
  t.true(windows.every((window) => window.length === 32 && window[0] === START));
  t.deepEqual(cut.find((window) => window[1] === FIRST_WORD + 5).slice(-5), [
    ...[FIRST_WORD + 31, END_OF_TEXT, START, OPENING, FIRST_WORD + 2],
  ]);
  t.false((await write('chat')).some(isCut));
});

test('a chat model gets every kind of opening, in proportion, and the same windows in any batch', async (t) => {
  const box = new Sandbox(t);
  cpSync(TEACHER, box.path('model'), { recursive: true });
  box.write(
    'model/chat_template.jinja',
    'Q: {{ messages[0].content }}{% if add_generation_prompt %} A:{% endif %}',
  );
  box.write('model/generation_config.json', { eos_token_id: 7 });
  const tokenizer = readTokenizer(box.path('model'));
  const openings = await tokeniseOpenings(tokenizer, 1024);
  const plan = { seqLen: 24, windows: 10_000, seed: 5n, openings };

  for (const [kind, count] of Object.entries(countOpenings(plan)))
    t.true(Math.abs(count / 100 - OPENING_WEIGHTS[kind]) < 1.5, kind);
  t.deepEqual([...openings.byKind.keys()].sort(), Object.keys(OPENING_WEIGHTS).sort());
  t.is(await tokenizer.decode(openings.byKind.get('chat')[0]), 'Q: Explain photosynthesis. A:');
  t.is(await tokenizer.decode(openings.byKind.get('open-chat')[0]), 'Q: What');

  const uniform = { sampleNext: async ({ draws }) => draws.map((draw) => Math.floor(1024 * draw)) };
  const windows = await writeBatch(uniform, plan, { first: 0, windows: 300 });
  t.deepEqual(await writeBatch(uniform, plan, { first: 290, windows: 10 }), windows.slice(290));
  // Stored campaigns resume and replay only while the openings and the rules give these very tokens.
  t.is(
    createHash('sha256')
      .update(JSON.stringify([windows, [...openings.byKind]]))
      .digest('hex')
      .slice(0, 16),
    '4c511cfd33627dbc',
  );
});

test('a small alphabet, rows that the model lacks and a broken template only leave openings out', async (t) => {
  const box = new Sandbox(t);
  writeLetterModel(box, 'model', { config: { chat_template: "{{ raise_exception('no system turn') }}" } });

  const { byKind, start, separator } = await tokeniseOpenings(readTokenizer(box.path('model')), OVER);

  t.deepEqual([start, separator, byKind.get('bare'), byKind.has('chat')], [[BOS], [EOS], [[]], false]);
  t.deepEqual([...new Set([...byKind.values()].flat(2))].sort(), [0, 1, 2, 3, 4]);
});

test('the file has two bytes a token, or four for a vocabulary over 65,536', (t) => {
  const box = new Sandbox(t);
  for (const [vocab, ids] of [
    [65_536, '010002000300ffff'],
    [65_537, '01000000020000000300000000000100'],
  ]) {
    const shape = { seqLen: 2, vocab, windows: 2 };
    const body = encodeWindows(shape, [
      [1, 2],
      [3, vocab - 1],
    ]);
    const bytes = Buffer.concat([textHeader(shape, 'ab'.repeat(32)), body]);

    t.is(
      bytes.toString('hex'),
      `54545854010000000${ids.length / 8}0000000200000002000000${'ab'.repeat(32)}${ids}`,
    );
    t.is(bytes.length, textOffset(shape));
    t.deepEqual(readWindow(box.write('text', bytes), shape, 1), [3, vocab - 1]);
  }
});
