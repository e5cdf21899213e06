/** Calibrates generated models, and reads the result back. */
import { readFileSync } from 'node:fs';
import { generatedTokens, matricesOf, noise, scratchFile } from './models.js';

export function calibrationWindows(vocab, length, count) {
  return Array.from({ length: count }, (_, index) => ({
    tokens: generatedTokens(vocab, length, index + 1),
    draws: Array.from(noise(`draws ${index}`, length), (bits) => bits / 2 ** 32),
  }));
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
