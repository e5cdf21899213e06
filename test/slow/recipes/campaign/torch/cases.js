// Students of each quantiser and teacher, for any engine.
import { appendFileSync } from 'node:fs';
import { BulkHasher } from '../../../../../dist/platform/hashing/digest.js';
import { settingsOf } from '../../../../engine/support/driving.js';
import {
  bytesOf,
  generatedSteps,
  generatedTokens,
  matricesOf,
  noise,
  scratchFile,
} from '../../../../engine/support/models.js';

export const GEOMETRY = {
  layers: 2,
  hidden: 16,
  intermediate: 24,
  vocab: 40,
  heads: 4,
  kvHeads: 2,
  headDim: 4,
};
export const SEQ_LEN = 7;
const ENTRIES = 4;
const STEPS = 6;

function sparseTeacher(name) {
  const bits = noise(name, SEQ_LEN * ENTRIES);
  const pairs = new Uint32Array(2 * bits.length);
  const weights = new Float32Array(pairs.buffer);
  const stride = GEOMETRY.vocab / ENTRIES;
  bits.forEach((value, index) => {
    pairs[2 * index] = (index % ENTRIES) * stride + (value % stride);
    weights[2 * index + 1] = (1 + (value >>> 30)) / 10;
  });
  const hasher = new BulkHasher().update('tritium-teacher-sample-window-v1');
  const path = scratchFile('?');
  appendFileSync(path, bytesOf(pairs));
  const digest = hasher
    .update(BigUint64Array.of(BigInt(pairs.byteLength)))
    .update(pairs)
    .hex();
  return { path, offset: 1, digest };
}

export function stepsFor({ count, windows, teacher, lr = 0.002 }) {
  const all = generatedSteps(GEOMETRY.vocab, SEQ_LEN, count * windows).map(({ windows: [window] }, index) => {
    if (teacher === 'dense') return window;
    return { ...window, teacher: teacher === 'live' ? null : sparseTeacher(`window ${index}`) };
  });
  return Array.from({ length: count }, (_, index) => ({
    step: index + 1,
    lr: lr / (1 + index / count),
    windows: all.slice(index * windows, (index + 1) * windows),
  }));
}

async function calibrated(engine, model) {
  const matrices = matricesOf(model.architecture);
  const targets = matrices.map(({ rows, cols }) => ({
    path: scratchFile(Buffer.alloc(5 * rows + 4 * rows * cols)),
    offset: 0,
  }));
  const windows = [1, 2, 3, 4].map((index) => ({
    tokens: generatedTokens(GEOMETRY.vocab, SEQ_LEN, index),
    draws: Array.from(noise(`draws ${index}`, SEQ_LEN), (bits) => bits / 2 ** 32),
  }));
  const matrixBytes = matrices.reduce((total, { rows, cols }) => total + rows * (3 + cols / 2), 0);
  let last;
  for await (last of engine.calibrate(model, { windows, matrixBytes, targets }));
  if (last.done !== last.total) throw new Error(`calibration ended at ${last.done} of ${last.total}`);
  const starts = matrices.map(({ name }, index) => [name, { ...targets[index], encoding: 'ladder-start' }]);
  return { ...model, tensors: { ...model.tensors, ...Object.fromEntries(starts) } };
}

function setUpOf(quantiser, kind, extra) {
  return async (model, calibrator) => {
    const teacher = { dense: { kind }, sparse: { kind, entries: ENTRIES }, live: { kind, model } }[kind];
    const settings = settingsOf({ seqLen: SEQ_LEN, teacher, ...extra });
    const steps = stepsFor({
      count: STEPS,
      windows: settings.windowsPerStep,
      teacher: kind,
      lr: quantiser === 'ladder' ? 0.05 : undefined,
    });
    if (quantiser === 'absmean') return { source: model, settings, steps };
    const ladder = { kind: 'ladder', gainRate: 0.1 };
    return {
      source: await calibrated(calibrator, model),
      settings: { ...settings, quantiser: ladder },
      steps,
    };
  };
}

const EXTRAS = {
  dense: { statePolicy: 'host-offload' },
  sparse: { windowsPerStep: 2, clipNorm: 0.5 },
  live: { recomputeActivations: true },
};

export const setUps = Object.fromEntries(
  ['absmean', 'ladder'].flatMap((quantiser) =>
    Object.entries(EXTRAS).map(([kind, extra]) => [
      `${quantiser}, ${kind} teacher`,
      setUpOf(quantiser, kind, extra),
    ]),
  ),
);

/** Saves a student, and returns the ranges from which any engine restores it. */
export async function savedState(student, { architecture }, { quantiser }) {
  const gainsOf = (rows) => (quantiser.kind === 'ladder' ? rows : 0);
  const count = matricesOf(architecture).reduce(
    (total, { rows, cols }) => total + rows * cols + gainsOf(rows),
    gainsOf((2 * architecture.layers + 1) * architecture.hidden),
  );
  const ranges = ['masters', 'm', 'v'].map((array) => ({
    array,
    start: 0,
    count,
    path: scratchFile(),
    offset: 45,
  }));
  await student.save(ranges);
  return ranges;
}
