/** Calibrates generated models, and reads the result back. */
import { readFileSync } from 'node:fs';
import { probabilitiesOf } from './driving.js';
import { EMBEDDING, generatedTokens, generatedValues, matricesOf, noise, scratchFile } from './models.js';

export function calibrationWindows(vocab, length, count) {
  return Array.from({ length: count }, (_, index) => ({
    tokens: generatedTokens(vocab, length, index + 1),
    draws: Array.from(noise(`draws ${index}`, length), (bits) => bits / 2 ** 32),
  }));
}

/** The mean Kullback-Leibler divergence, on windows that the calibration has not seen. */
export async function divergence(engine, source, model, length) {
  const unseen = [101, 102, 103, 104].map((number) =>
    generatedTokens(source.architecture.vocab, length, number),
  );
  const p = await probabilitiesOf(await engine.loadFixed(source), unseen);
  const q = await probabilitiesOf(await engine.loadFixed(model), unseen);
  // Each term's last part sums to zero, and cancels the error of probabilities that sum to only about one.
  return (
    p.reduce((total, each, index) => total + each * Math.log(each / q[index]) + (q[index] - each), 0) /
    (4 * length)
  );
}

/** Generates embeddings near a few directions, so that activations are correlated as in a trained model. */
export function correlatedValuesOf({ hidden }) {
  return (name, count) => {
    const values = generatedValues(name, count);
    if (name !== EMBEDDING) return values.map((value) => (name.endsWith('norm.weight') ? value : value / 2));
    return values.map((value, index) => value / 4 + values[index - (index % hidden) + (index % 5)]);
  };
}

export function bytesAt(bits, architecture) {
  const weights = matricesOf(architecture).reduce((total, { rows, cols }) => total + rows * cols, 0);
  return Math.floor((bits * weights) / 8);
}

/** `model` is the calibrated `ModelSource`, and `matrices` what its files hold. */
export async function calibrated(engine, source, { windows, matrixBytes }) {
  const shapes = matricesOf(source.architecture);
  const targets = shapes.map(() => ({ path: scratchFile(), offset: 3 }));
  const progress = [];
  for await (const reached of engine.calibrate(source, { windows, matrixBytes, targets }))
    progress.push(reached);

  const tensors = { ...source.tensors };
  const matrices = shapes.map(({ name, rows, cols }, index) => {
    tensors[name] = { ...targets[index], encoding: 'ladder-start' };
    const bytes = readFileSync(targets[index].path).subarray(3);
    const floats = new Float32Array(new Uint8Array(bytes.subarray(rows)).buffer);
    const planes = [...bytes.subarray(0, rows)];
    return { name, rows, cols, planes, scales: floats.subarray(0, rows), masters: floats.subarray(rows) };
  });
  return { model: { architecture: source.architecture, tensors }, matrices, progress };
}
