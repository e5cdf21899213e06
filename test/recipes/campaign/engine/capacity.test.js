import test from 'ava';
import {
  availableMemory,
  checkFixedMemory,
  checkModelMemory,
  fitTrainingSettings,
  pairFitsGpu,
} from '../../../../dist/recipes/campaign/engine/capacity.js';
import { createNativeEngine } from '../../../../dist/recipes/campaign/engine/native.js';
import { chooseStepLayout } from '../../../../dist/recipes/campaign/engine/step-layout.js';
import { refuses } from '../../../formats/helpers.js';
import { PARAMS } from '../rules/history.js';

const architecture = {
  ...{ layers: 30, hidden: 576, intermediate: 1536, vocab: 49152, heads: 9, kvHeads: 3, headDim: 64 },
  ...{
    rmsEpsilon: 1e-5,
    ropeFrequencies: new Array(32).fill(1),
    tiedHead: true,
    qkvBias: false,
    qkNorm: false,
  },
};

function fit(memory, recompute = 'auto') {
  const params = { ...PARAMS, seq_len: 2048, recompute_activations: recompute };
  const models = { student: { architecture, tensors: {} }, teacher: { kind: 'dense' } };
  return fitTrainingSettings(createNativeEngine(), models, params, memory);
}

test('activations are recomputed only when memory needs it', async (t) => {
  const choices = [];
  for (let memory = 20e9; memory > 0; memory -= 0.25e9) {
    const settings = await fit(memory).catch(() => undefined);
    choices.push(settings?.recomputeActivations);
  }

  t.deepEqual([...new Set(choices)], [false, true, undefined]);
  t.true((await fit(20e9, 'always')).recomputeActivations);
});

test('a student that cannot fit is refused with the sizes', (t) =>
  refuses(t, () => fit(1e9), /training needs \d+\.\d GB of memory, but 1\.0 GB is available/));

test('a model that is too large to score is refused with the sizes, unless it is quantised', async (t) => {
  const model = { ...architecture, kv_heads: 3, head_dim: 64, tied_head: true };

  await refuses(
    t,
    () => checkFixedMemory(model, undefined, 0.5e9),
    /needs 687\.9 MB of memory, but 500\.0 MB/,
  );
  t.notThrows(() => checkFixedMemory(model, 3, 0.5e9));
});

test('two models that each fit are refused if they do not fit together', async (t) => {
  const model = { stock: { unpackedBytes: 0.65 * availableMemory() } };

  t.notThrows(() => checkModelMemory(model));
  await refuses(t, () => checkModelMemory(model, undefined, model), /comparing the models needs/);
});

test('an 8B artifact and its source fit an 80 GB GPU together, but not a 48 GB one', (t) => {
  const gpus = [{ total_memory_bytes: 80 * 2 ** 30 }, { total_memory_bytes: 48 * 2 ** 30 }, undefined];

  t.deepEqual(
    gpus.map((gpu) => pairFitsGpu(gpu, 2 * 8.03e9)),
    [true, false, false],
  );
});

test("a GPU's batch is the largest even share of a step that fits, and is left unsaid if it is the default", async (t) => {
  // A token takes a byte, or a tenth of one if activations are recomputed.
  const engineWith = (total, free) => ({
    identify: async () => ({ ranks: [{ gpu: total ? { total_memory_bytes: total } : null }] }),
    studentGpuNeed: async (_, { batchTokens, recomputeActivations }) => ({
      needed: batchTokens / (recomputeActivations ? 10 : 1),
      free,
    }),
  });
  const layoutOf = ({ total = 1e6, free = total, vocab = 49152, kind = 'live', ranks = 1, ...changes }) => {
    const parts = { student: { architecture: { vocab } }, teacher: { kind } };
    const params = {
      ...PARAMS,
      seq_len: 512,
      windows_per_step: 24,
      recompute_activations: 'auto',
      ...changes,
    };
    return chooseStepLayout(engineWith(total, free), parts, params, ranks);
  };
  const windowsAtOnce = async (changes) => (await layoutOf(changes)).batch_tokens / 512;

  t.is(await windowsAtOnce({}), 24);
  t.is(await windowsAtOnce({ total: 24 * 512 }), 12);
  t.is(await windowsAtOnce({ total: 24 * 512, recompute_activations: 'always' }), 24);
  t.is(await windowsAtOnce({ free: 11 * 512 }), 8);
  t.is(await windowsAtOnce({ windows_per_step: 128 }), 32);
  t.is(await windowsAtOnce({ vocab: 262_144 }), 12);
  for (const changes of [{ total: 0 }, { free: 5 * 512 }, { windows_per_step: 4 }, { kind: 'dense' }])
    t.is(await layoutOf(changes), undefined);
  t.deepEqual(await layoutOf({ total: 0, ranks: 2 }), { overlaps_averaging: true });
});
