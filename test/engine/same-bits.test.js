/** Results must be bit-identical across instruction sets, thread counts, recomputation and checkpoints. */
import { readFileSync } from 'node:fs';
import test from 'ava';
import { BulkHasher } from '../../dist/platform/hashing/digest.js';
import { createNativeEngine, instructionSets } from '../../dist/recipes/campaign/engine/native.js';
import { blockGainsOf, blocksExportOf, writeBlocks } from './support/blocks.js';
import {
  exportOf,
  loadFixture,
  lossesOf,
  probabilitiesOf,
  resultsOf,
  settingsOf,
  stateOf,
  stateRanges,
} from './support/driving.js';
import { gainsOf, ladderExportOf, writeStart } from './support/ladder.js';
import { generatedSteps, generatedTokens, generatedValues, writeModel } from './support/models.js';

const STEPS = 3;

function digestOf(...arrays) {
  return arrays.reduce((hasher, array) => hasher.update(array), new BulkHasher()).hex();
}

function fixtureRun(name, overrides) {
  const { geometry, settings } = loadFixture(name);
  return { source: writeModel(geometry), settings: settingsOf({ ...settings, ...overrides }) };
}

function ladderRun(name, overrides) {
  const { geometry, settings } = loadFixture(name);
  const source = writeStart(geometry);
  const quantiser = { kind: 'ladder', gainRate: 0.25 };
  return {
    source,
    settings: settingsOf({ ...settings, quantiser, ...overrides }),
    gains: gainsOf(source.architecture),
    lr: 0.05,
  };
}

function blocksRun(name, trainsCodes, overrides) {
  const { geometry, settings } = loadFixture(`blocks/${name}`);
  const source = writeBlocks(geometry);
  const quantiser = { kind: 'blocks', gainRate: 0.25, trainsCodes };
  return {
    source,
    settings: settingsOf({ ...settings, seqLen: 7, quantiser, ...overrides }),
    gains: blockGainsOf(source, trainsCodes),
    lr: 0.05,
  };
}

const CLIPPED = { windowsPerStep: 2, clipNorm: 0.01, teacher: { kind: 'sparse', entries: 7 } };

/** Rows of ties, rows of zeros, and scores and gates beyond both ends of the range of exp. */
function extremeRun() {
  const { geometry, settings } = loadFixture('qwen2-untied');
  const source = writeModel({ ...geometry, hidden: 40 }, (name, count) => {
    const values = generatedValues(name, count);
    if (name.includes('up_proj')) return values.map((_, i) => [0.5, -0.5, 1.5, -1.5][i % 4] / 8);
    if (name.includes('v_proj.weight')) return values.fill(0, 0, 80);
    return /gate_proj|q_proj|lm_head/.test(name) ? values.map((value) => 100 * value) : values;
  });
  return { source, settings: settingsOf(settings) };
}

/** Gradients on both sides of the threshold below which `fast` quantises to zero. */
function tinyRun() {
  const { geometry, settings } = loadFixture('qwen2-untied');
  const source = writeModel(geometry, (name, count) => {
    const values = generatedValues(name, count);
    return /lm_head|up_proj/.test(name) ? values.map((value) => value * 2 ** -52) : values;
  });
  return { source, settings: settingsOf({ ...settings, windowsPerStep: 2 }) };
}

function inFast(run) {
  return { ...run, settings: { ...run.settings, compute: 'fast' } };
}

const RUNS = {
  'llama-tied': fixtureRun('llama-tied'),
  'llama-untied': fixtureRun('llama-untied'),
  'qwen3-untied': fixtureRun('qwen3-untied'),
  'llama-wide': fixtureRun('llama-wide'),
  extreme: extremeRun(),
  'qwen2-untied, clipped': fixtureRun('qwen2-untied', CLIPPED),
  'ladder llama-tied': ladderRun('llama-tied'),
  'ladder qwen3-untied, clipped': ladderRun('qwen3-untied', CLIPPED),
  'ladder llama-wide, clipped': ladderRun('llama-wide', { ...CLIPPED, seqLen: 9 }),
  'fast llama-wide': inFast(fixtureRun('llama-wide', { seqLen: 67 })),
  'fast extreme': inFast(extremeRun()),
  'fast tiny': inFast(tinyRun()),
  'fast qwen2-tied, clipped': inFast(fixtureRun('qwen2-tied', CLIPPED)),
  'fast ladder qwen3-untied, clipped': inFast(ladderRun('qwen3-untied', CLIPPED)),
  'frozen blocks llama-tied': blocksRun('llama-tied', false),
  'trained blocks qwen3-untied': blocksRun('qwen3-untied', true),
  'fast frozen blocks qwen3-untied, clipped': inFast(blocksRun('qwen3-untied', false, CLIPPED)),
  'fast trained blocks llama-tied, clipped': inFast(blocksRun('llama-tied', true, CLIPPED)),
};

/** Trains a student, and returns everything that can be observed of it. */
async function outcomeOf(student, steps, { source, settings, gains }) {
  const { loss, gradientNorm } = (await resultsOf(student, steps)).at(-1);
  const state = await stateOf(student, source.architecture, gains);
  const { statistics, tensors } = await {
    absmean: () => exportOf(student, source.architecture, settings.quantiser.planes),
    ladder: () => ladderExportOf(student, source.architecture),
    blocks: () => blocksExportOf(student, source),
  }[settings.quantiser.kind]();
  return {
    loss,
    gradientNorm,
    score: await student.scoreWindow(steps.at(-1).windows[0].tokens),
    state: digestOf(...Object.values(state)),
    rows: digestOf(...Object.values(tensors).map(({ path }) => readFileSync(path))),
    statistics,
  };
}

for (const [name, run] of Object.entries(RUNS)) {
  const { source, settings } = run;
  const steps = generatedSteps(source.architecture.vocab, settings.seqLen, STEPS, {
    lr: run.lr,
    windowsPerStep: settings.windowsPerStep,
    entries: settings.teacher.entries,
  });

  async function compute(options, overrides) {
    const engine = createNativeEngine(options);
    const student = await engine.loadStudent(source, { ...settings, ...overrides });
    return {
      trained: await outcomeOf(student, steps, run),
      probabilities: digestOf(
        await probabilitiesOf(await engine.loadFixed(source), [steps[0].windows[0].tokens]),
      ),
    };
  }
  const reference = compute({ instructionSet: 'reference', threads: 1 });

  for (const instructionSet of instructionSets().filter((set) => set !== 'reference')) {
    test(`${name}: the ${instructionSet} kernels give the bits of the plain reference`, async (t) => {
      t.deepEqual(await compute({ instructionSet, threads: 1 }), await reference);
    });
  }

  test(`${name}: any number of threads gives the same bits`, async (t) => {
    for (const threads of [2, 3, 17])
      t.deepEqual(await compute({ threads }), await reference, `${threads} threads`);
  });

  test(`${name}: recomputing activations gives the same bits`, async (t) => {
    t.deepEqual(await compute({}, { recomputeActivations: true }), await reference);
  });

  if (settings.clipNorm === null) {
    test(`${name}: a whole gradient that is never clipped gives the bits of the fused update`, async (t) => {
      const { trained } = await compute({}, { clipNorm: 1e30 });
      t.true(trained.gradientNorm > 0);
      t.deepEqual({ ...trained, gradientNorm: undefined }, (await reference).trained);
    });
  }

  test(`${name}: a student restored from shards continues with the same bits`, async (t) => {
    const first = await createNativeEngine({ threads: 2 }).loadStudent(source, settings);
    await lossesOf(first, steps.slice(0, 1));
    const ranges = stateRanges(source.architecture, 7, run.gains);
    await first.save(ranges);
    const second = await createNativeEngine({ threads: 3 }).loadStudent(source, settings);
    await second.restore(1, ranges.toReversed());
    t.deepEqual(await outcomeOf(second, steps.slice(1), run), (await reference).trained);
  });
}

test('every instruction set fits subnormal rows as a true division does', async (t) => {
  // The head is subnormal and its input huge, so that each trit shows in the score.
  const factors = { 'lm_head.weight': 2 ** -144, 'model.norm.weight': 2 ** 124 };
  const source = writeModel(loadFixture('qwen2-untied').geometry, (name, count) =>
    generatedValues(name, count).map((value) => value * (factors[name] ?? 1)),
  );
  const tokens = generatedTokens(source.architecture.vocab, 50);
  const scores = {};
  for (const instructionSet of instructionSets()) {
    const student = await createNativeEngine({ instructionSet }).loadStudent(
      source,
      settingsOf({ planes: 3, seqLen: 1 }),
    );
    scores[instructionSet] = await student.scoreWindow(tokens);
  }
  for (const [instructionSet, score] of Object.entries(scores)) t.is(score, scores.reference, instructionSet);
});

test('every depth recomputes to the same bits, whether or not its segments are of equal length', async (t) => {
  const { geometry, settings } = loadFixture('qwen2-tied');
  const steps = generatedSteps(geometry.vocab, settings.seqLen, 1);
  const engine = createNativeEngine();
  for (let layers = 1; layers <= 10; layers++) {
    const source = writeModel({ ...geometry, layers, hidden: 9 });
    const digests = [];
    for (const recomputeActivations of [false, true]) {
      const student = await engine.loadStudent(source, settingsOf({ ...settings, recomputeActivations }));
      await lossesOf(student, steps);
      digests.push(digestOf((await stateOf(student, source.architecture)).m));
    }
    t.is(digests[1], digests[0], `${layers} layers`);
  }
});

test('windows have the same probabilities together as alone', async (t) => {
  const { source } = RUNS['qwen3-untied'];
  const model = await createNativeEngine().loadFixed(source);
  const lengths = [...Array(30).fill(19), 1, 7, 7, 300, 19];
  const windows = lengths.map((length, index) => generatedTokens(source.architecture.vocab, length, index));
  const alone = await Promise.all(windows.map((window) => probabilitiesOf(model, [window])));
  t.is(digestOf(await probabilitiesOf(model, windows)), digestOf(...alone));
});
