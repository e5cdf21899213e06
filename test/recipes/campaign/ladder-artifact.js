// Makes a ladder artifact of a model folder by plain rounding, with the bytes packed here from docs/formats.md.
import { closeSync, openSync, writeSync } from 'node:fs';
import { readFloats } from '../../../dist/formats/float-arrays.js';
import { writeArtifact } from '../../../dist/recipes/campaign/formats/artifact/layout.js';
import { readSource } from '../../../dist/recipes/campaign/model/folder.js';
import {
  readTokenizerFiles,
  tokenizerFilesIn,
} from '../../../dist/recipes/campaign/model/tokenizer-files.js';
import { matricesOf, vectorsOf } from '../../../dist/recipes/campaign/rules/tensors.js';

/** The f16 of the normal range just below a number, as its bits and its value. */
function halfBelow(number) {
  const exponent = Math.floor(Math.log2(number));
  const fraction = Math.floor((number / 2 ** exponent - 1) * 1024);
  return { bits: ((exponent + 15) << 10) + fraction, value: 2 ** exponent * (1 + fraction / 1024) };
}

function packedLevels(levels, planes) {
  const top = (3 ** planes - 1) / 2;
  const numerals = levels.map((level) => (level + top).toString(3).padStart(planes, '0'));
  const digits = Array.from({ length: planes }, (_, plane) => numerals.map((each) => each[plane]).join(''));
  const fives = digits.join('').match(/.{1,5}/g);
  return Buffer.from(fives.map((five) => parseInt([...five].reverse().join(''), 3)));
}

function roundMatrix(stored, { rows, cols }, planesOfRow) {
  const planes = Uint8Array.from({ length: rows }, (_, row) => planesOfRow(row));
  const scales = new Uint16Array(rows);
  const values = new Float32Array(rows * cols);
  const codes = Array.from(planes, (count, row) => {
    const weights = [...stored.subarray(row * cols, (row + 1) * cols)];
    const top = (3 ** count - 1) / 2;
    const scale = halfBelow(Math.max(...weights.map(Math.abs)) / (top + 1));
    const levels = weights.map(
      (weight) => Math.max(-top, Math.min(top, Math.round(weight / scale.value))) | 0,
    );
    scales[row] = scale.bits;
    values.set(
      levels.map((level) => level * scale.value),
      row * cols,
    );
    return packedLevels(levels, count);
  });
  return { planes, values, bytes: Buffer.concat([planes, Buffer.from(scales.buffer), ...codes]) };
}

/** Gives the values that each tensor of the artifact stands for. Its norms are as if trained to 1.25 times. */
export async function writeLadderArtifact(folder, path, planesOf = (name, row) => 1 + (row % 4)) {
  const { model, growth } = readSource({ model_dir: folder, growth: null });
  const stored = (name) => readFloats(model.tensors[name]);
  const matrices = matricesOf(model.dimensions).map((matrix) => ({
    ...matrix,
    ...roundMatrix(stored(matrix.name), matrix, (row) => planesOf(matrix.name, row)),
  }));
  const vectors = vectorsOf(model.dimensions).map(({ name }) => {
    const trained = !name.includes('self_attn');
    const values = stored(name).map((value) => (trained ? 1.25 * value : value));
    return { name, trained, values, bytes: Buffer.from(values.buffer) };
  });
  const student = {
    exportWeights(targets) {
      const parts = [...matrices, ...vectors.filter(({ trained }) => trained)];
      if (targets.length !== parts.length)
        throw new Error(`${targets.length} targets for ${parts.length} tensors`);
      const fd = openSync(path, 'r+');
      parts.forEach(({ bytes }, index) => writeSync(fd, bytes, 0, bytes.length, targets[index].offset));
      closeSync(fd);
    },
  };
  const planes = matrices.map((matrix) => matrix.planes);
  const digest = '01'.repeat(32);
  const provenance = {
    ...{ fingerprint: digest, sourceDigest: digest, studentDigest: digest, completedStep: 7, growth },
    planes: Math.max(...planes.map((counts) => Math.max(...counts))),
  };
  const tokenizer = tokenizerFilesIn(folder).length > 0 ? readTokenizerFiles(folder) : undefined;
  await writeArtifact(path, { source: model, student, provenance, ladder: { planes, tokenizer } });
  return Object.fromEntries([...matrices, ...vectors].map(({ name, values }) => [name, values]));
}
