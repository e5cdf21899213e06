/** Ladder models, written and read as their formats are defined. */
import { readFileSync } from 'node:fs';
import { bytesOf, matricesOf, noise, scratchFile, streamNormsOf, uniform, writeModel } from './models.js';

export const topOf = (planes) => (3 ** planes - 1) / 2;

/** Rows of one to four planes. scripts/make_training_fixtures.py derives the same values. */
export function generatedStart({ name, rows, cols }) {
  const planes = Uint8Array.from(noise(`planes ${name}`, rows), (bits) => 1 + (bits % 4));
  return {
    planes,
    scales: Float32Array.from(
      noise(`scales ${name}`, rows),
      (bits, row) => (512 + (bits % 512)) / 2 ** (10 + 2 * planes[row]),
    ),
    masters: uniform(name, rows * cols).map(
      (value, index) => value * (topOf(planes[Math.floor(index / cols)]) + 0.5),
    ),
  };
}

/** A `ModelSource` whose matrices are `ladder-start`, each in a file of its own at an odd offset. */
export function writeStart(geometry, startOf = generatedStart) {
  const source = writeModel(geometry);
  for (const matrix of matricesOf(source.architecture)) {
    const { planes, scales, masters } = startOf(matrix);
    const path = scratchFile(Buffer.concat([Buffer.from('?'), ...[planes, scales, masters].map(bytesOf)]));
    source.tensors[matrix.name] = { path, offset: 1, encoding: 'ladder-start' };
  }
  return source;
}

/** `{name, start, count}` for each section of a ladder student's state that follows the matrices. */
export function gainsOf(architecture) {
  const matrices = matricesOf(architecture);
  const start = matrices.reduce((total, { rows, cols }) => total + rows * cols, 0);
  const count = matrices.reduce((total, { rows }) => total + rows, 0);
  return [
    { name: 'rowGains', start, count },
    {
      name: 'normGains',
      start: start + count,
      count: streamNormsOf(architecture).length * architecture.hidden,
    },
  ];
}

/** Exports each matrix and trained norm to a file of its own. `tensors` can be used in a `ModelSource`. */
export async function ladderExportOf(student, architecture) {
  const target = (encoding) => ({ path: scratchFile('???'), offset: 3, encoding });
  const entries = [
    ...matricesOf(architecture).map(({ name }) => [name, target('ladder')]),
    ...streamNormsOf(architecture).map((name) => [name, target('f32')]),
  ];
  const statistics = await student.exportWeights(entries.map(([, position]) => position));
  for (const [, tensor] of entries) tensor.bytes = readFileSync(tensor.path).length - tensor.offset;
  return { statistics, tensors: Object.fromEntries(entries) };
}
