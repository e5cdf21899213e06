import { createHash } from 'node:crypto';
import { rmSync } from 'node:fs';
import test from 'ava';
import {
  readSeal,
  runtimeChanges,
  sealCheckpoint,
  unequalParts,
} from '../../../dist/recipes/experiment/stages/checkpoints.js';
import { Sandbox } from '../../support/sandbox.js';

const RUNTIME = {
  python: '3.12.1',
  packages: { trl: '1.20.0' },
  device: { type: 'cuda', name: 'NVIDIA H100', capability: '9.0', threads: null },
};
const STATE = { optimizer: 'o', scheduler: 's', rng: 'r' };
const evidence = (...steps) => steps.map((step) => `{"step":${step}}\n`).join('');

function givenCheckpoint(t, changes = {}) {
  const box = new Sandbox(t);
  const files = {
    'adapter_config.json': '{}',
    'adapter_model.safetensors': 'weights',
    'optimizer.pt': '',
    'scheduler.pt': '',
    'rng_state.pth': '',
    'trainer_state.json': { global_step: 2 },
    'rollout-evidence.jsonl': evidence(1, 1, 2, 2),
    ...changes,
  };
  for (const [name, contents] of Object.entries(files)) box.write(`two/${name}`, contents);
  box.write('one/rollout-evidence.jsonl', evidence(1, 1));
  const facts = { optimizer_step: 2, resumed_from_step: 1, runtime: RUNTIME, state_sha256: STATE };
  const seal = () =>
    sealCheckpoint(box.path('two'), facts, { rolloutsPerStep: 2, previous: box.path('one') });
  return { box, seal };
}

test('a seal names the SHA-256 of every file', async (t) => {
  const { box, seal } = givenCheckpoint(t);
  await seal();
  const { files_sha256 } = readSeal(box.path('two'));
  t.is(Object.keys(files_sha256).length, 7);
  t.is(files_sha256['adapter_model.safetensors'], createHash('sha256').update('weights').digest('hex'));
});

test('a checkpoint without its RNG state gets no seal', async (t) => {
  const { box, seal } = givenCheckpoint(t);
  rmSync(box.path('two/rng_state.pth'));
  await t.throwsAsync(seal, { message: /lacks rng_state\.pth/ });
  t.false(box.exists('two/seal.json'));
});

for (const [what, changes, message] of [
  ['of another step', { 'trainer_state.json': { global_step: 1 } }, /is of step 1/],
  ['that lacks a rollout', { 'rollout-evidence.jsonl': evidence(1, 1, 2) }, /2 rollouts for each step/],
  ['that repeats a step', { 'rollout-evidence.jsonl': evidence(1, 1, 1, 1) }, /2 rollouts for each step/],
  ['with another past', { 'rollout-evidence.jsonl': evidence('1.0', 1, 2, 2) }, /does not continue/],
]) {
  test(`a checkpoint ${what} gets no seal`, async (t) => {
    await t.throwsAsync(givenCheckpoint(t, changes).seal, { message });
  });
}

test('each part that differs between two checkpoints is named, as is one that both lack', (t) => {
  const sealOf = (state = {}, files = {}) => ({
    runtime: RUNTIME,
    state_sha256: { ...STATE, ...state },
    files_sha256: { 'adapter_model.safetensors': 'a', 'rollout-evidence.jsonl': 'e', ...files },
  });
  t.deepEqual(unequalParts(sealOf(), sealOf({}, { 'optimizer.pt': 'pickled otherwise' })), []);
  t.deepEqual(unequalParts(sealOf(), sealOf({ optimizer: 'x' })), ['optimiser']);
  t.deepEqual(unequalParts(sealOf(), sealOf({ scheduler: 'x' })), ['scheduler']);
  t.deepEqual(unequalParts(sealOf(), sealOf({ rng: 'x' })), ['RNG state']);
  t.deepEqual(unequalParts(sealOf(), sealOf({}, { 'adapter_model.safetensors': 'x' })), ['adapter']);
  t.deepEqual(unequalParts(sealOf(), sealOf({}, { 'rollout-evidence.jsonl': 'x' })), ['rollout evidence']);
  t.deepEqual(unequalParts(sealOf({ rng: null }), sealOf({ rng: null })), ['RNG state']);
});

test('another GPU or package is a change of runtime', (t) => {
  const found = {
    ...RUNTIME,
    packages: { trl: '1.21.0' },
    device: { ...RUNTIME.device, name: 'NVIDIA H200' },
  };
  t.deepEqual(runtimeChanges(RUNTIME, structuredClone(RUNTIME)), []);
  t.deepEqual(runtimeChanges(RUNTIME, found), [
    'trl is 1.21.0, not 1.20.0',
    'device name is NVIDIA H200, not NVIDIA H100',
  ]);
});
