import { readFileSync } from 'node:fs';
import test from 'ava';
import { Windows } from '../../../../dist/recipes/campaign/data/windows.js';
import { setUpCampaign } from '../../../../dist/recipes/campaign/distill/set-up.js';
import { sampleText } from '../../../../dist/recipes/campaign/distill/split.js';
import { createNativeEngine } from '../../../../dist/recipes/campaign/engine/native.js';
import { refuses } from '../../../formats/helpers.js';
import { Sandbox } from '../../../support/sandbox.js';
import { TEACHER, TEXT } from '../tiny-example.js';

async function setUp(box, request) {
  const usual = { modelFolder: TEACHER, text: TEXT, output: box.path('out'), steps: 4 };
  const path = await setUpCampaign(
    createNativeEngine(),
    { ...usual, ...request },
    { onSetup() {}, onCached() {} },
  );
  return JSON.parse(readFileSync(path, 'utf8'));
}

function sampled(firsts, options) {
  const text = new Windows(Uint32Array.from(firsts.flatMap((first) => [first, 0])), 2);
  const usual = { file: 'text', windows: 20, heldOutTokens: 6, validationTokens: 4, seed: 0n };
  const { training, validation = [], heldOut } = sampleText(text, { ...usual, ...options });
  return [training, validation, heldOut].map((windows) => [...windows].map(([first]) => first));
}

test('training draws on the whole text, but for the ends that validate and score', (t) => {
  const book = Array.from({ length: 1000 }, (_, index) => index);

  const [training, ...apart] = sampled(book);

  t.deepEqual(apart, [
    [995, 996],
    [997, 998, 999],
  ]);
  t.is(new Set(training).size, 20);
  t.deepEqual([...new Set(training.map((window) => Math.floor(window / 250)))], [0, 1, 2, 3]);
  t.notDeepEqual(sampled(book, { seed: 1n })[0], training);
  t.deepEqual(sampled(book, { windows: 5000 })[0], book.slice(0, 995));
});

test('validation is given up before training is, and never repeats another window', (t) => {
  t.deepEqual(sampled([1, 2, 3]), [[1], [2], [3]]);
  t.deepEqual(sampled([1, 2]), [[1], [], [2]]);
  t.deepEqual(sampled([1, 1, 3]), [[1], [], [3]]);
  t.deepEqual(sampled([1, 3, 3]), [[1], [], [3]]);
});

test.serial('a short text gets shorter windows, and a live teacher no cache', async (t) => {
  const box = new Sandbox(t);
  const text = box.write('short.txt', readFileSync(TEXT, 'utf8').slice(0, 500));

  const config = await setUp(box, { text, teacher: 'live' });

  t.true(config.seq_len >= 16 && config.seq_len < 32);
  t.like(config, { quantiser: { kind: 'ladder', bits: 3.5 }, teacher: 'live', teacher_cache: undefined });
  t.deepEqual([box.exists('out/validation.json'), box.exists('out/teacher.ttpr')], [true, false]);
});

test.serial('an absmean folder keeps its method, unless the command asks for the other', async (t) => {
  const box = new Sandbox(t);
  const made = await setUp(box, { quantiser: 'absmean' });

  t.deepEqual(await setUp(box, {}), made);
  t.like(made, { seq_len: 32, salt_planes: 2, quantiser: undefined, schedule: undefined });
  await refuses(t, () => setUp(box, { bits: 3.5 }), /campaign\.json has no quantiser, .* another --output/);
});

test.serial('a folder that was set up from another text is refused, with the way to resume it', async (t) => {
  const box = new Sandbox(t);
  const request = { planes: 2, heldOutTokens: 64 };
  await setUp(box, request);

  const book = readFileSync(TEXT, 'utf8');
  for (const [file, other] of [
    ['corpus', `Then ${book}`],
    ['held-out', book.slice(0, -2000)],
  ]) {
    const text = box.write('other.txt', other);
    const message = new RegExp(
      `${file}\\.json holds other tokens .*campaign run --config .*out/campaign\\.json`,
    );
    await refuses(t, () => setUp(box, { ...request, text }), message);
  }
});

for (const quantiser of ['ladder', 'absmean']) {
  test.serial(
    `${quantiser}: JSONL in a .json file is read as JSONL, and other JSON is refused`,
    async (t) => {
      const box = new Sandbox(t);
      const record = { id: 1, text: readFileSync(TEXT, 'utf8') };
      const request = { quantiser, teacher: 'live' };
      await setUp(box, { ...request, output: box.path('plain') });

      await setUp(box, { ...request, text: box.write('lines.json', JSON.stringify(record)) });

      t.is(box.read('out/corpus.json'), box.read('plain/corpus.json'));
      const text = box.write('list.json', [record]);
      await refuses(
        t,
        () => setUp(box, { quantiser, text }),
        /list\.json is a JSON array; write one object a line/,
      );
    },
  );
}

test.serial(
  'bits that cannot be met, or that go with --planes, are refused before anything is written',
  async (t) => {
    const box = new Sandbox(t);

    // With one plane, 3,424 rows of 96 weights take 23 bytes and 288 of 256 take 55. The norms take 2,688.
    await refuses(t, () => setUp(box, { bits: 1.5 }), /1\.5 bits a weight are too few .* at least 1\.94$/);
    await refuses(t, () => setUp(box, { bits: 3, planes: 2 }), /--bits belongs to --quantiser ladder/);

    t.false(box.exists('out'));
  },
);
