// What `distill` chooses, what a repeated command keeps, and how a budget becomes steps.
import { readFileSync, rmSync } from 'node:fs';
import test from 'ava';
import { estimatedMs, stepsWithin } from '../../../../dist/recipes/campaign/distill/budget.js';
import { setUpCampaign } from '../../../../dist/recipes/campaign/distill/set-up.js';
import { engineRequestFor } from '../../../../dist/recipes/campaign/distill/stored-campaign.js';
import { createNativeEngine } from '../../../../dist/recipes/campaign/engine/native.js';
import { readModelFolder } from '../../../../dist/recipes/campaign/model/folder.js';
import { refuses } from '../../../formats/helpers.js';
import { Sandbox } from '../../../support/sandbox.js';
import { TEACHER, TEXT } from '../tiny-example.js';

const native = createNativeEngine({ threads: 1 });
const SHORT_TEXT = readFileSync(TEXT, 'utf8').slice(0, 4000);

async function setUp(box, { engine = native, output = 'out', ...request }) {
  const observer = { onMeasure() {}, onSetup() {}, onCached() {} };
  const path = await setUpCampaign(
    engine,
    { modelFolder: TEACHER, output: box.path(output), ...request },
    observer,
  );
  return JSON.parse(readFileSync(path, 'utf8'));
}

test('a text gets a quarter of the windows, or fewer if it would be read more than four times', async (t) => {
  const box = new Sandbox(t);
  const text = box.write('short.txt', SHORT_TEXT);
  const windowsIn = (folder) => JSON.parse(box.read(`${folder}/corpus.json`)).length / 64;

  const brief = await setUp(box, { text, steps: 40, output: 'brief' });
  const long = await setUp(box, { text, steps: 1000, output: 'long' });
  const named = await setUp(box, { text, steps: 1000, generatedShare: 0.5, output: 'named' });
  const scored = await setUp(box, { text, generatedShare: 1, output: 'scored' });

  t.like(brief, { teacher: 'live', generated: { windows: 30, share: 0.75, seed: 0 } });
  t.is(windowsIn('brief'), 10);
  t.is(Math.round(1000 * (1 - long.generated.share)), 4 * windowsIn('long'));
  t.like(named.generated, { windows: 500, share: 0.5 });
  t.like(scored, { corpus: undefined, evaluation_corpus: 'held-out.json', generated: { share: 1 } });
  t.deepEqual(await setUp(box, { text, output: 'long' }), long);
});

test('a share of 0 gives the settings of 0.1.0', async (t) => {
  t.like(await setUp(new Sandbox(t), { text: TEXT, generatedShare: 0, teacher: 'live' }), {
    ...{ steps: 192, checkpoint_every: 48, windows_per_step: undefined, generated: undefined },
    quantiser: { bits: 3.5, calibration_windows: 64, gain_rate: 10 },
    adam: { lr: 0.0001 },
  });
});

test('a GPU gets larger steps and trains the codes, unless they do not fit', async (t) => {
  const box = new Sandbox(t);
  const gpu = (free) => ({
    ...native,
    identify: async () => ({ ...(await native.identify()), ranks: [{ gpu: {} }] }),
    calibratorBytes: async () => 0,
    studentGpuNeed: async (_, { quantiser }) => ({ needed: quantiser.trainsCodes ? 10 : 1, free }),
  });

  const roomy = await setUp(box, { engine: gpu(10), for: 'llama.cpp' });
  const cramped = await setUp(box, { engine: gpu(9), size: 400_000, output: 'cramped' });

  t.like(roomy, {
    windows_per_step: 16,
    packed_compute: 'fast',
    quantiser: { kind: 'blocks', train_codes: true },
  });
  t.like(roomy, { corpus: undefined, evaluation_corpus: undefined, validation_corpus: undefined });
  t.like(cramped.quantiser, { size: 400_000, bits: undefined, train_codes: false });
  t.deepEqual(await setUp(box, {}), roomy);
});

test('a repeated command keeps the settings that it does not name, and must agree on the others', async (t) => {
  const box = new Sandbox(t);
  const text = box.write('short.txt', SHORT_TEXT);
  const request = {
    text,
    steps: 6,
    seqLen: 16,
    bits: 3.1,
    lr: 0.003,
    seed: '9',
    teacher: 'dense',
    budget: '1h',
  };
  const made = await setUp(box, request);
  const cache = box.read('out/teacher.ttpr');

  t.like(made, { generated: undefined, teacher_cache: 'teacher.ttpr' });
  for (const repeat of [request, { text }, {}, { generatedShare: 0, quantiser: 'ladder', budget: '60m' }])
    t.deepEqual(await setUp(box, repeat), made);
  rmSync(box.path('out/teacher.ttpr'));
  await setUp(box, { teacher: 'dense' });
  t.true(box.read('out/teacher.ttpr') === cache);
  for (const [change, message] of [
    [{ for: 'llama.cpp' }, /has quantiser .*ladder/],
    [{ bits: 3 }, /has quantiser .*3\.1/],
    [{ generatedShare: 0.5 }, /has no generated/],
    [{ teacher: 'live' }, /has no teacher/],
    [{ teacher: 'sparse' }, /is dense, but should be sparse/],
    [{ seqLen: 32 }, /has seq_len 16/],
    [{ windowsPerStep: 2 }, /has no windows_per_step/],
    [{ lr: 0.002 }, /has adam/],
    [{ seed: '1' }, /has shuffle_seed/],
    [{ budget: '2h' }, /has another budget/],
  ])
    await refuses(t, () => setUp(box, change), message);

  await setUp(box, { output: 'bare' });
  await refuses(t, () => setUp(box, { text, output: 'bare' }), /has no evaluation_corpus/);
  await refuses(t, () => setUp(box, { text, heldOut: text, output: 'bare' }), /has no evaluation_corpus/);
  await setUp(box, { heldOut: text, output: 'scored' });
  await refuses(t, () => setUp(box, { text: TEXT, heldOut: text, output: 'scored' }), /has no corpus/);
});

test("until a run has frozen its engine, a repeated command asks for its config's", async (t) => {
  const box = new Sandbox(t);
  const folder = { output: box.path('out') };
  const made = await setUp(box, { cudaDevice: 1 });

  t.like(await engineRequestFor(folder, {}), { cuda_device: 1 });
  t.deepEqual(await engineRequestFor(folder, { engine: 'native' }), { engine: 'native' });
  box.write('out/campaign.json', JSON.stringify({ ...made, slurm: { partition: 'gpu' } }));
  await refuses(t, () => engineRequestFor(folder, {}), /has slurm, .*run it with `tritium campaign run/);
});

test('flags that exclude each other are refused before anything is written', async (t) => {
  const box = new Sandbox(t);
  for (const [request, message] of [
    [{ generatedShare: 0.5 }, /leaves a part to --text; give one/],
    [{ planes: 2 }, /absmean trains only on --text; give one/],
    [
      { teacher: 'sparse', text: TEXT, generatedShare: 0.5 },
      /--teacher sparse trains only on --text; leave out/,
    ],
    [
      { for: 'llama.cpp', quantiser: 'ladder' },
      /--quantiser ladder and --for llama\.cpp ask for different methods/,
    ],
    [{ size: 1e6, bits: 4 }, /--size takes the place of --bits/],
    [{ textField: 'body' }, /--text-field names a field of --text/],
    [{ heldOutTokens: 64 }, /--held-out-tokens counts tokens of --text/],
    [{ text: 'absent.txt', budget: '1s' }, /absent\.txt: there is no such text/],
    [{ seqLen: 65 }, /exceeds the model's context/],
  ])
    await refuses(t, () => setUp(box, request), message);

  t.false(box.exists('out'));
});

test('the steps fill four fifths of a budget, beside the work that every campaign has', async (t) => {
  const timings = {
    startProcess: 250,
    loadModel: 0,
    loadStudent: 0,
    step: 2000,
    write: 1000,
    observe: 0,
    score: 0,
    scoreNatively: 0,
    round: 55_000,
  };
  const costing = {
    ...{
      timings,
      stages: 10,
      engineStartMs: 0,
      model: readModelFolder(TEACHER).dimensions,
      share: 0.5,
      heldOutTokens: 0,
    },
    config: { seq_len: 512, windows_per_step: 4, quantiser: { kind: 'ladder' } },
    schedule: { passes: 2, calibrationWindows: 64, maxCheckpointInterval: 1000 },
  };

  // A step takes 2 s, and the one fresh window that it needs takes 1 s. The stages' starts and calibration take 60 s.
  t.is(stepsWithin(3_600_000, costing), 939);
  t.is(Math.round(estimatedMs(costing, 939) - estimatedMs({ ...costing, stages: 7 }, 939)), 1500);
  t.true(estimatedMs({ ...costing, checkpointEvery: 1 }, 939) > estimatedMs(costing, 939) + 20_000);
  await refuses(
    t,
    () => stepsWithin(70_000, costing),
    /need about 79s on this machine; raise it, or name --steps/,
  );
});
