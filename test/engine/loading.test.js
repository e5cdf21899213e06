import { readFileSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import test from 'ava';
import { createNativeEngine, instructionSets } from '../../dist/recipes/campaign/engine/native.js';
import { bytesAt, calibrated, calibrationWindows } from './support/calibrating.js';
import {
  assertNear,
  assertRefused,
  exportOf,
  probabilitiesOf,
  settingsOf,
  stateOf,
} from './support/driving.js';
import {
  EMBEDDING,
  generatedValues,
  matricesOf,
  noise,
  TOY,
  writeModel,
  writeToyWith,
} from './support/models.js';

const engine = createNativeEngine();
const settings = settingsOf({ seqLen: 4 });
const QUERIES = 'model.layers.0.self_attn.q_proj.weight';

function loaders(source) {
  return [
    () => engine.loadFixed(source),
    () => engine.loadFixed(source, { naivePlanes: 2 }),
    () => engine.loadStudent(source, settings),
  ];
}

async function assertNeverLoads(t, source, ...fragments) {
  for (const load of loaders(source)) await assertRefused(t, load(), 'input', ...fragments);
}

async function mastersOf(source, architecture = source.architecture) {
  return (await stateOf(await engine.loadStudent(source, settings), architecture)).masters;
}

for (const [encoding, exponentBits] of Object.entries({ f16: 5, bf16: 8 })) {
  const fractionBits = 15 - exponentBits;
  const bias = 2 ** (exponentBits - 1) - 1;
  const infinity = (2 ** exponentBits - 1) << fractionBits;

  function valueOf(bits) {
    const exponent = (bits & 0x7fff) >> fractionBits;
    const fraction = (bits % 2 ** fractionBits) / 2 ** fractionBits;
    return (bits >> 15 ? -1 : 1) * (exponent ? 1 + fraction : fraction) * 2 ** (Math.max(exponent, 1) - bias);
  }

  function writeWith(patterns) {
    const valuesOf = (name, count) => (name === EMBEDDING ? patterns : new Uint16Array(count));
    return writeModel({ ...TOY, hidden: 1, vocab: patterns.length }, valuesOf, encoding);
  }

  test(`every finite ${encoding} value is converted to f32 exactly`, async (t) => {
    const patterns = new Uint16Array(2 ** 16)
      .map((_, bits) => bits)
      .filter((bits) => (bits & 0x7fff) < infinity);
    const masters = await mastersOf(writeWith(patterns));
    t.deepEqual([...patterns.filter((bits, index) => !Object.is(masters[index], valueOf(bits)))], []);
  });

  test(`every instruction set computes with ${encoding} weights as with their values in f32`, async (t) => {
    // Exponents run from the subnormals up to that of a quarter.
    const patternsOf = (name, count) =>
      Uint16Array.from(
        noise(name, count),
        (bits) => (bits & 0x8000) | ((bits >>> 16) % ((bias - 1) << fractionBits)),
      );
    const geometry = { ...TOY, hidden: 51, intermediate: 307, vocab: 53 };
    const narrow = writeModel(geometry, patternsOf, encoding);
    const wide = writeModel(geometry, (name, count) => Float32Array.from(patternsOf(name, count), valueOf));
    // Norms near one keep the logits from vanishing.
    const norms = Object.entries(writeModel(geometry).tensors).filter(([name]) =>
      name.endsWith('norm.weight'),
    );
    async function outcomeOf(on, { architecture, tensors }) {
      const source = { architecture, tensors: { ...tensors, ...Object.fromEntries(norms) } };
      const windows = calibrationWindows(geometry.vocab, 5, 1);
      const { matrices } = await calibrated(on, source, { windows, matrixBytes: bytesAt(4, architecture) });
      return { matrices, logits: await (await on.loadFixed(source)).logitsAfter(windows[0].tokens) };
    }

    const expected = await outcomeOf(engine, wide);
    for (const instructionSet of instructionSets()) {
      t.deepEqual(await outcomeOf(createNativeEngine({ instructionSet }), narrow), expected, instructionSet);
    }
  });

  test(`an infinite or NaN ${encoding} value is refused`, async (t) => {
    for (const bits of [infinity, infinity + 1]) {
      await assertNeverLoads(t, writeWith(Uint16Array.of(0, bits)), EMBEDDING, 'row 1', 'non-finite');
    }
  });
}

test('a non-finite value in any tensor is refused, with the file and the tensor', async (t) => {
  const geometry = { qkvBias: true, qkNorm: true, tiedHead: false };
  for (const name of Object.keys(writeModel({ ...TOY, ...geometry }).tensors)) {
    const source = writeToyWith(name, [0, NaN], geometry);
    await assertNeverLoads(t, source, source.tensors[name].path, name, 'non-finite');
  }
});

test('finite values whose sum overflows are refused for quantising', async (t) => {
  for (const load of loaders(writeToyWith(QUERIES, [3e38, -3e38])).slice(1)) {
    await assertRefused(t, load(), 'input', QUERIES, 'too large');
  }
});

test('a file that is one byte short is refused', async (t) => {
  const source = writeModel(TOY);
  const { path } = source.tensors[EMBEDDING];
  truncateSync(path, statSync(path).size - 1);
  await assertNeverLoads(t, source, path, 'model.layers.0.mlp.down_proj.weight', 'cut short');
});

test('a missing tensor or file is refused', async (t) => {
  const { architecture, tensors } = writeModel(TOY);
  await assertNeverLoads(
    t,
    { architecture: { ...architecture, tiedHead: false }, tensors },
    'lm_head.weight',
  );
  const moved = { ...tensors[QUERIES], path: `${tensors[QUERIES].path}.gone` };
  await assertNeverLoads(t, { architecture, tensors: { ...tensors, [QUERIES]: moved } }, moved.path, QUERIES);
});

async function exported(geometry, planes) {
  const source = writeModel(geometry);
  const student = await engine.loadStudent(source, settingsOf({ seqLen: 4, planes }));
  const { tensors } = await exportOf(student, source.architecture, planes);
  return { student, artifact: { ...source, tensors: { ...source.tensors, ...tensors } } };
}

for (const planes of [1, 2, 3]) {
  test(`${planes} planes over several blocks reload to the student's score`, async (t) => {
    const { student, artifact } = await exported({ ...TOY, intermediate: 599 }, planes);
    const tokens = [3, 1, 4, 1, 5, 2, 6];
    const expected = await student.scoreWindow(tokens);
    assertNear(t, await (await engine.loadFixed(artifact)).scoreWindow(tokens), expected, 1e-3 * expected);
  });
}

test('each block of a salt row has its own scale and the TQ2_0 order of elements', async (t) => {
  const { artifact } = await exported({ ...TOY, hidden: 300, vocab: 1 }, 1);
  const { path } = artifact.tensors[EMBEDDING];
  const row = readFileSync(path).fill(0x55, 10);
  row[10 + 33] = 0b01_10_01_01; // element 128 + 2 * 32 + 1 is +1
  row.writeUInt16LE(0x4000, 10 + 64);
  row[76 + 5] = 0b01_01_00_01; // element 256 + 32 + 5 is -1
  row.writeUInt16LE(0x3800, 76 + 64);
  writeFileSync(path, row);
  const nonZero = [...(await mastersOf(artifact)).subarray(0, 300).entries()].filter(
    ([, value]) => value !== 0,
  );
  t.deepEqual(nonZero, [
    [193, 2],
    [293, -0.5],
  ]);
});

for (const [problem, offset, byte] of [
  ['magic', 0, 0],
  ['version 2', 4, 2],
  ['plane count 3', 5, 3],
  ['column count 5', 6, 5],
  ['code 3', 10 + 66 + 63, 0xd5],
  ['non-finite', 10 + 65, 0x7c],
]) {
  test(`a salt row is refused for: ${problem}`, async (t) => {
    const { artifact } = await exported(TOY, 2);
    const { path } = artifact.tensors[QUERIES];
    const bytes = readFileSync(path);
    bytes[2 * (10 + 2 * 66) + offset] = byte;
    writeFileSync(path, bytes);
    await assertNeverLoads(t, artifact, path, QUERIES, 'row 2', problem);
  });
}

test('widening copies the rows of gate and up, and shares the columns of down', async (t) => {
  const stored = writeModel({ ...TOY, layers: 2, intermediate: 47 });
  const sourceIndices = Array.from({ length: 101 }, (_, unit) => (unit < 47 ? unit : (unit * 7) % 47));
  const shares = sourceIndices.map((_, unit) => (unit + 1) / 128);
  const grown = { ...stored.architecture, intermediate: 101 };
  const expected = matricesOf(grown).flatMap(({ name, rows, cols }) => {
    const values = generatedValues(name, rows * cols);
    return Array.from(values, (value, index) => {
      const [row, col] = [Math.floor(index / cols), index % cols];
      if (/gate_proj|up_proj/.test(name)) return values[sourceIndices[row] * cols + col];
      return name.includes('down_proj') ? values[row * 47 + sourceIndices[col]] * shares[col] : value;
    });
  });
  t.deepEqual(
    await mastersOf({ ...stored, widening: { sourceIndices, shares } }, grown),
    Float32Array.from(expected),
  );
});

test('an invalid model description or setting is refused, and the error names its key', async (t) => {
  const source = writeModel(TOY);
  const reshaped = (changes) => ({ ...source, architecture: { ...source.architecture, ...changes } });
  const widened = (sourceIndices, shares) => ({ ...source, widening: { sourceIndices, shares } });
  const retyped = (changes) => ({
    ...source,
    tensors: { [QUERIES]: { ...source.tensors[QUERIES], ...changes } },
  });
  const cases = {
    layers: reshaped({ layers: 0 }),
    hidden: reshaped({ hidden: 4.5 }),
    vocab: reshaped({ vocab: 2 ** 32 }),
    kvHeads: reshaped({ kvHeads: 3 }),
    headDim: reshaped({ headDim: 3 }),
    rmsEpsilon: reshaped({ rmsEpsilon: 0 }),
    ropeFrequencies: reshaped({ ropeFrequencies: [] }),
    tiedHead: reshaped({ tiedHead: undefined }),
    'sourceIndices[6]': widened([0, 1, 2, 3, 4, 5, 6], Array(7).fill(1)),
    shares: widened([0, 1, 2, 3, 4, 5, 5], Array(6).fill(1)),
    offset: retyped({ offset: -1 }),
    encoding: retyped({ encoding: 'f64' }),
    planes: retyped({ encoding: 'salt-rows', planes: 4 }),
  };
  for (const [key, bad] of Object.entries(cases)) await assertNeverLoads(t, bad, key);

  await assertRefused(t, engine.loadFixed(source, { naivePlanes: 0 }), 'input', 'naivePlanes');
  for (const [key, value] of Object.entries({
    planes: 4,
    seqLen: 0,
    compute: 'rough',
    windowsPerStep: 0,
    clipNorm: 0,
    statePolicy: 'disk',
    quantiser: { kind: 'binary' },
    teacher: { kind: 'sparse', entries: 0 },
  })) {
    await assertRefused(t, engine.loadStudent(source, settingsOf({ seqLen: 4, [key]: value })), 'input', key);
  }
  const adam = { ...settings.adam, beta2: 1 };
  await assertRefused(t, engine.loadStudent(source, { ...settings, adam }), 'input', 'beta2');
});

test('a model larger than any memory fails with its size', async (t) => {
  const source = writeModel(TOY);
  const architecture = { ...source.architecture, hidden: 16e6, vocab: 16e6 };
  await assertRefused(
    t,
    engine.loadStudent({ ...source, architecture }, settings),
    'stage',
    'bytes of memory',
  );
});

test('scoring refuses short windows, out-of-vocabulary tokens and non-finite logits', async (t) => {
  const model = await engine.loadFixed(writeModel(TOY));
  await assertRefused(t, model.scoreWindow([1]), 'input', 'at least two');
  await assertRefused(t, model.scoreWindow([1, 8]), 'input', 'token 8');
  await assertRefused(t, model.scoreWindow([1, -1]), 'input', 'tokens[1]');
  await assertRefused(t, probabilitiesOf(model, [[]]), 'input', 'no tokens');

  const overflowing = await engine.loadFixed(writeToyWith('model.norm.weight', Array(4).fill(3.4e38)));
  await assertRefused(t, overflowing.scoreWindow([1, 2]), 'stage', 'not finite');
  await assertRefused(t, probabilitiesOf(overflowing, [[1, 2]]), 'stage', 'not finite');
});
