import test from 'ava';
import fc from 'fast-check';
import { parseSize } from '../../../../dist/recipes/campaign/config/sizes.js';
import {
  allocate,
  candidateTypes,
  minimumBytes,
} from '../../../../dist/recipes/campaign/rules/blocks/allocation.js';
import { chooseOptions } from '../../../../dist/recipes/campaign/rules/blocks/knapsack.js';
import { fullPadding } from '../../../../dist/recipes/campaign/rules/blocks/padding.js';
import { bitsFor, defaultBlockBits } from '../../../../dist/recipes/campaign/rules/blocks/sizes.js';
import { matricesOf, parameterCount, sum } from '../../../../dist/recipes/campaign/rules/tensors.js';

/** Each type's bits a weight, and the mean squared error that llama.cpp's quantiser leaves on normal weights. */
const TYPES = {
  ...{ Q2_0: [2.25, 0.124], Q2_K: [2.625, 0.072], Q3_K: [3.4375, 0.021], IQ4_XS: [4.25, 0.0057] },
  ...{ IQ4_NL: [4.5, 0.0056], Q4_0: [4.5, 0.0067], Q4_K: [4.5, 0.005], Q5_0: [5.5, 0.0017] },
  ...{ Q5_K: [5.5, 0.0013], Q6_K: [6.5625, 0.0003], Q8_0: [8.5, 0.00003] },
};
const COMMON = { layers: 2, vocab: 4096, head_dim: 64, tied_head: true, qkv_bias: false, qk_norm: false };
// The widths of SmolLM2-135M and 360M, of Qwen2.5-0.5B, and of a model that no block of 256 fits.
const SMALL = { ...COMMON, hidden: 576, intermediate: 1536, heads: 9, kv_heads: 3 };
const MEDIUM = { ...COMMON, hidden: 960, intermediate: 2560, heads: 15, kv_heads: 5 };
const QWEN = { ...COMMON, hidden: 896, intermediate: 4864, heads: 14, kv_heads: 2 };
const NARROW = { ...SMALL, intermediate: 576 };
const HEADER_BYTES = 10_000;

function problemOf(model, settings) {
  return {
    model,
    settings: { padding: 'auto', ...settings },
    ownHeadDim: model !== QWEN,
    headerBytes: HEADER_BYTES,
  };
}

/** Returns the allocation, and the bytes of its tensors. Matrices differ in how much their errors matter. */
function allocated(model, settings) {
  const problem = problemOf(model, settings);
  const damages = candidateTypes(problem).map((types, index) => {
    const { rows, cols } = matricesOf(model)[index];
    return Object.fromEntries(types.map((type) => [type, TYPES[type][1] * rows * cols * (1 + (index % 3))]));
  });
  const { types, widths } = allocate(problem, damages);
  const matrices = matricesOf({ ...model, ...widths }).map(
    ({ rows, cols }, index) => (rows * cols * TYPES[types[index]][0]) / 8,
  );
  return { types, widths, bytes: sum(matrices) + 4 * widths.hidden * (2 * model.layers + 1) };
}

test('the knapsack finds what trying every choice finds', (t) => {
  const option = fc.record({ bytes: fc.nat(40), damage: fc.nat(100) });
  const lists = fc.array(fc.array(option, { minLength: 1, maxLength: 4 }), { maxLength: 5 });
  const total = (chosen, key) => sum(chosen.map((each) => each[key]));

  const check = (options, budget) => {
    const all = options.reduce(
      (choices, list) => choices.flatMap((chosen) => list.map((next) => [...chosen, next])),
      [[]],
    );
    const damages = all
      .filter((chosen) => total(chosen, 'bytes') <= budget)
      .map((chosen) => total(chosen, 'damage'));
    const chosen = chooseOptions(options, budget);
    if (!chosen) return damages.length === 0;
    const isOneOfEach = options.every((list, index) => list.includes(chosen[index]));
    return (
      isOneOfEach && total(chosen, 'bytes') <= budget && total(chosen, 'damage') === Math.min(...damages)
    );
  };

  t.notThrows(() => fc.assert(fc.property(lists, fc.nat(150), check)));
});

test('bits and sizes are nearly used up and never exceeded, down to the minimum', (t) => {
  for (const model of [SMALL, MEDIUM, QWEN]) {
    const fewest = bitsFor(model, minimumBytes(problemOf(model, {})));
    for (const bits of [fewest, 3, 4.5]) {
      const limit = (bits * parameterCount(model)) / 8;
      const { bytes } = allocated(model, { bits });
      t.true(bytes <= limit && bytes > 0.98 * limit, `${bytes} of ${limit}`);
    }
    const smallest = minimumBytes(problemOf(model, { size: 1 }));
    for (const size of [smallest, 2 * smallest])
      t.true(allocated(model, { size }).bytes + HEADER_BYTES <= size);
    t.throws(() => allocated(model, { size: smallest - 1 }));
  }
});

test('padding is used where it pays, and as the setting says', (t) => {
  const hidden = (model, settings) => allocated(model, settings).widths.hidden;

  t.is(hidden(MEDIUM, { bits: 3.7 }), 1024);
  t.is(hidden(MEDIUM, { bits: 3.7, padding: 'never' }), 960);
  t.is(hidden(MEDIUM, { bits: 8.5 }), 960);
  t.is(hidden(SMALL, { bits: 3.7 }), 576);
  t.is(hidden(SMALL, { bits: 4.5, padding: 'always' }), 768);
  t.deepEqual(fullPadding(QWEN, false), { hidden: 1024, intermediate: 4864, heads: 16 });
});

test('Q2_0 is chosen only where the limit needs it, or the list of types has it', (t) => {
  const usesIt = (model, settings) => allocated(model, settings).types.includes('Q2_0');

  t.true(usesIt(SMALL, { bits: 3.5 }));
  t.false(usesIt(MEDIUM, { bits: 3 }));
  t.true(usesIt(MEDIUM, { bits: 3, types: Object.keys(TYPES) }));
});

test('the default leaves room for the norms beside 4.5-bit types, where no smaller 4-bit type fits', (t) => {
  t.is(defaultBlockBits(SMALL), 4.5);
  t.is(defaultBlockBits(NARROW), 4.52);
  t.deepEqual(new Set(allocated(NARROW, {}).types), new Set(['IQ4_NL']));
});

test('sizes are read as people write them', (t) => {
  const sizes = {
    '80MB': 80e6,
    '80 mb': 80e6,
    '80M': 80e6,
    '4.1MB': 4.1e6,
    '4.5GiB': 4.5 * 2 ** 30,
    '.5kB': 500,
    1234: 1234,
  };
  for (const [written, bytes] of Object.entries(sizes)) t.is(parseSize(written), bytes, written);
  for (const written of ['', 'MB', '0', '-1MB', '4.5', '1,5GB', '80 bits', '1e9', '9999999TB'])
    t.is(parseSize(written), undefined, written);
});
