/** Ternary artifacts with a real model's geometry and random weights, which run as fast as trained ones. */
import { randomFillSync } from 'node:crypto';
import { closeSync, ftruncateSync, openSync, writeSync } from 'node:fs';
import { toHalf } from '../../dist/formats/float-arrays.js';
import { layOutArtifact } from '../../dist/recipes/campaign/formats/artifact/layout.js';
import { saltRowBytes } from '../../dist/recipes/campaign/formats/artifact/rows.js';
import { readModelFolder } from '../../dist/recipes/campaign/model/folder.js';
import { planGrowth } from '../../dist/recipes/campaign/model/growth.js';
import { readTokenizer } from '../../dist/recipes/campaign/model/tokenizer.js';
import { matricesOf } from '../../dist/recipes/campaign/rules/tensors.js';
import { bytesOf, noise } from '../../test/engine/support/models.js';

/** Of 100 rows, those below each bound have one, two and three planes. That makes 3.5 bits a weight. */
const PLANE_BOUNDS = [10, 73, 99];
const SCALE = toHalf(0.01);
const SALT_HEADER_BYTES = 10;
const SALT_BLOCK_BYTES = 66;

function writeArtifact(path, folder, { planes, ladder, matrixBytes }) {
  const { config, dimensions } = readModelFolder(folder);
  const digest = 'ab'.repeat(32);
  const provenance = {
    fingerprint: digest,
    sourceDigest: digest,
    studentDigest: digest,
    completedStep: 1,
    planes,
    growth: planGrowth(dimensions.intermediate, dimensions.intermediate, 0n),
  };
  const { header, tensors, fileBytes } = layOutArtifact(config, dimensions, provenance, ladder);
  const matrices = matricesOf(dimensions);
  const fd = openSync(path, 'w');
  writeSync(fd, header);
  ftruncateSync(fd, fileBytes);
  tensors.forEach(({ offset, bytes }, index) => {
    const matrix = matrices[index];
    const contents = matrix
      ? matrixBytes(matrix, bytes, index)
      : bytesOf(new Float32Array(bytes / 4).fill(1));
    writeSync(fd, contents, 0, bytes, offset);
  });
  closeSync(fd);
  return path;
}

export function writeRandomLadder(path, folder) {
  const planes = matricesOf(readModelFolder(folder).dimensions).map(({ name, rows }) =>
    Uint8Array.from(
      noise(name, rows),
      (bits) => 1 + PLANE_BOUNDS.filter((bound) => bits % 100 >= bound).length,
    ),
  );
  function matrixBytes({ rows, cols }, size, index) {
    const bytes = randomFillSync(new Uint8Array(size));
    for (let at = 0; at < size; at++) bytes[at] %= 243;
    bytes.set(planes[index]);
    bytes.set(bytesOf(new Uint16Array(rows).fill(SCALE)), rows);
    let end = 3 * rows;
    // A row's last byte may hold no trit past its end.
    for (const count of planes[index]) bytes[(end += Math.ceil((count * cols) / 5)) - 1] = 1;
    return bytes;
  }
  const ladder = { planes, tokenizer: readTokenizer(folder).files };
  return writeArtifact(path, folder, { planes: 4, ladder, matrixBytes });
}

export function writeRandomAbsmean(path, folder, planes) {
  function matrixBytes({ cols }, size) {
    const bytes = randomFillSync(Buffer.alloc(size));
    // The code 3 becomes 1, the trit zero.
    for (let at = 0; at < size; at++) bytes[at] &= ~((bytes[at] & 0x55) << 1);
    const rowBytes = saltRowBytes(cols, planes);
    for (let row = 0; row < size; row += rowBytes) {
      bytes.write('TSLT', row);
      bytes.set([1, planes], row + 4);
      bytes.writeUInt32LE(cols, row + 6);
      for (let end = SALT_HEADER_BYTES + SALT_BLOCK_BYTES; end <= rowBytes; end += SALT_BLOCK_BYTES)
        bytes.writeUInt16LE(SCALE, row + end - 2);
    }
    return bytes;
  }
  return writeArtifact(path, folder, { planes, matrixBytes });
}
