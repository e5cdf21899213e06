import { readdirSync, readFileSync, truncateSync } from 'node:fs';
import test from 'ava';
import { blake3Hex } from '../../../../dist/proofs/chain.js';
import { makeTeacherCache } from '../../../../dist/recipes/campaign/data/teacher-cache.js';
import { createNativeEngine } from '../../../../dist/recipes/campaign/engine/native.js';
import {
  readSampleSettings,
  snapshotCache,
} from '../../../../dist/recipes/campaign/formats/teacher-cache.js';
import { near, refuses } from '../../../formats/helpers.js';
import { Sandbox } from '../../../support/sandbox.js';
import { TEACHER, TEXT } from '../tiny-example.js';

const [SEQ_LEN, VOCAB, ENTRIES] = [64, 1024, 124];
/** The writer takes four such windows at a time. */
const PROGRESS = [4, 8, 10];

function given(t) {
  const box = new Sandbox(t);
  const corpus = box.write(
    'corpus.json',
    Array.from({ length: 10 * SEQ_LEN }, (_, at) => (at * at) % VOCAB),
  );
  const requestOf = (name, changes) => ({
    modelDir: TEACHER,
    corpus,
    seqLen: SEQ_LEN,
    output: box.path('out', name),
    ...changes,
  });
  async function make(name, changes, onProgress = () => {}) {
    const progress = [];
    const printed = await makeTeacherCache(createNativeEngine(), requestOf(name, changes), (done) => {
      progress.push(done);
      onProgress();
    });
    return { printed, progress, bytes: readFileSync(box.path('out', name)) };
  }
  const interrupt = (name, changes) =>
    t.throwsAsync(
      make(name, changes, () => {
        throw new Error('interrupted');
      }),
      { message: 'interrupted' },
    );
  return { box, requestOf, make, interrupt };
}

const DIES_AT_WINDOW_8 = `
  const dist = ${JSON.stringify(new URL('../../../../dist/recipes/campaign/', import.meta.url))};
  const { createNativeEngine } = await import(dist + 'engine/native.js');
  const { makeTeacherCache } = await import(dist + 'data/teacher-cache.js');
  const die = (done) => done === 8 && process.kill(process.pid, 'SIGKILL');
  await makeTeacherCache(createNativeEngine(), JSON.parse(process.argv[1]), die);
`;

for (const sparse of [false, true]) {
  test.serial(`a ${sparse ? 'sparse' : 'dense'} cache resumes after a kill, to the same bytes`, async (t) => {
    const { box, requestOf, make } = given(t);
    const words = [
      '--input-type=module',
      '-e',
      DIES_AT_WINDOW_8,
      JSON.stringify(requestOf('killed', { sparse })),
    ];
    t.like(await box.spawn(process.execPath, words).done, { signal: 'SIGKILL' });
    t.false(box.exists('out/killed'));

    const resumed = await make('killed', { sparse });

    t.false(resumed.progress.includes(4));
    t.true(resumed.bytes.equals((await make('whole', { sparse })).bytes));
    t.deepEqual(readdirSync(box.path('out')), ['killed', 'whole']);
  });
}

test.serial('what was begun with another seed, or has been cut short, is not built upon', async (t) => {
  const { box, make, interrupt } = given(t);
  await interrupt('other', { sparse: true, seed: '1' });
  await interrupt('cut', { sparse: true });
  truncateSync(box.path('out/.cut.partial'), 5000);

  const [other, cut] = [await make('other', { sparse: true }), await make('cut', { sparse: true })];

  t.deepEqual([other.progress, cut.progress], [PROGRESS, PROGRESS]);
  t.true(other.bytes.equals(cut.bytes));
});

test.serial('of two writers at once, one is refused and the other is not disturbed', async (t) => {
  const { make } = given(t);

  const [first, second] = await Promise.allSettled([make('both', {}), make('both', { sparse: true })]);

  t.like(second.reason, { kind: 'held' });
  t.true(first.value.bytes.equals((await make('alone', {})).bytes));
});

test.serial(
  "a sparse cache has its seed, the dense cache's likeliest tokens, and its own window digests",
  async (t) => {
    const { box, make } = given(t);
    const dense = (await make('dense', {})).bytes;
    const { bytes, printed } = await make('sparse', { sparse: true, seed: '5' });
    const windowBytes = SEQ_LEN * 992;

    t.is(bytes.length, 104 + 10 * windowBytes);
    t.false(bytes.subarray(104).equals((await make('reseeded', { sparse: true })).bytes.subarray(104)));
    for (const token of [0, 300, 639]) {
      const pairs = Array.from({ length: ENTRIES }, (_, entry) => 104 + 992 * token + 8 * entry).map((at) => [
        bytes.readUInt32LE(at),
        bytes.readFloatLE(at + 4),
      ]);
      const [likeliest, weight] = pairs.reduce((best, pair) => (pair[1] > best[1] ? pair : best));
      near(t, weight, dense.readFloatLE(88 + 4 * (VOCAB * token + likeliest)), 1e-5);
      near(
        t,
        pairs.reduce((total, pair) => total + pair[1], 0),
        1,
        0.01,
      );
    }

    const samples = readSampleSettings(box.path('out/sparse'));
    const header = {
      seqLen: SEQ_LEN,
      vocab: VOCAB,
      windows: 10,
      modelDigest: printed.model_digest,
      corpusDigest: printed.corpus_digest,
    };
    const framed = [
      Buffer.from('tritium-teacher-sample-window-v1'),
      Buffer.from(BigUint64Array.of(BigInt(windowBytes)).buffer),
      bytes.subarray(-windowBytes),
    ];
    t.deepEqual(samples, { entries: ENTRIES, seed: '5' });
    t.like(snapshotCache(box.path('out/sparse'), { ...header, samples }), {
      digest: blake3Hex(bytes),
      windowDigests: { 9: blake3Hex(Buffer.concat(framed)) },
    });
    await refuses(
      t,
      () => snapshotCache(box.path('out/sparse'), header),
      /is sparse, .* but should be dense/,
    );
    await refuses(t, () => make('seeded', { seed: '5' }), /--seed .* add --sparse/);
  },
);

test.serial('a text gives one cache, whether it is a file, a JSONL field or a folder', async (t) => {
  const { box, make } = given(t);
  const text = readFileSync(TEXT, 'utf8').slice(0, 400);
  const forms = [
    { corpus: box.write('texts/one.txt', text) },
    { corpus: box.write('lines.jsonl', JSON.stringify({ body: text })), textField: 'body' },
    { corpus: box.path('texts') },
  ];

  const digests = [];
  for (const form of forms) digests.push((await make('cache', form)).printed.teacher_cache_digest);

  t.is(new Set(digests).size, 1);
  await refuses(
    t,
    () => make('cache', { ...forms[2], output: box.path('texts/cache') }),
    /lies inside --corpus/,
  );
});
