/** A model's weights row by row, whichever way its file stores them. */
import { TritiumError } from '../../../errors.js';
import { allFinite, partOf, readFloats, type FloatRun } from '../../../formats/float-arrays.js';
import { fromHalf } from '../../../formats/half.js';
import type { TensorSource } from '../engine/engine.js';
import { mostPlanesIn, readLadderRows, readRowPlanes, readSaltRows } from '../formats/artifact/rows.js';
import type { LevelRow } from '../formats/gguf-blocks.js';
import type { Model } from '../model/model.js';
import { BLOCK_TRITS } from '../rules/memory.js';
import type { Matrix, Vector } from '../rules/tensors.js';

const WEIGHTS_A_READ = 1 << 18;

/** Weights that are each one f16 scale times one integer. `group` of them in a row share a scale. */
interface Grid {
  readonly mostLevel: number;
  readonly group: number;
  rows(): Iterable<LevelRow>;
}

export interface MatrixWeights {
  readonly quantised: boolean;
  values(): Iterable<Float32Array>;
  readonly grid?: Grid;
}

export function* mapRows<From, To>(rows: Iterable<From>, change: (row: From) => To): Generator<To> {
  for (const row of rows) yield change(row);
}

/** In f32 and in order, as the engine adds them. */
function sumOfTerms(terms: readonly LevelRow[], cols: number): Float32Array {
  const values = new Float32Array(cols);
  for (const { levels, scales, group } of terms) {
    scales.forEach((bits, index) => {
      const scale = fromHalf(bits);
      for (let col = index * group; col < Math.min(cols, (index + 1) * group); col++)
        values[col] = (values[col] ?? 0) + scale * (levels[col] ?? 0);
    });
  }
  return values;
}

function readFinite(run: FloatRun, name: string): Float32Array {
  const values = readFloats(run);
  if (allFinite(values)) return values;
  throw new TritiumError(
    'input',
    `${run.path}: ${name} holds a value that is not finite; get the file again`,
  );
}

function* floatRows(run: FloatRun, { name, rows, cols }: Matrix): Generator<Float32Array> {
  const rowsARead = Math.ceil(WEIGHTS_A_READ / cols);
  for (let first = 0; first < rows; first += rowsARead) {
    const values = readFinite(partOf(run, first * cols, Math.min(rowsARead, rows - first) * cols), name);
    for (let start = 0; start < values.length; start += cols) yield values.subarray(start, start + cols);
  }
}

function sourceOf({ tensors }: Model, name: string): TensorSource {
  const source = tensors[name];
  if (!source) throw new RangeError(`the model has no tensor ${name}`);
  return source;
}

function floatRunOf(source: TensorSource, count: number): FloatRun {
  const { encoding } = source;
  if (encoding === 'f32' || encoding === 'f16' || encoding === 'bf16') return { ...source, encoding, count };
  throw new RangeError(`${encoding} is no encoding of floats`);
}

function onGrid(grid: Grid, cols: number): MatrixWeights {
  return { quantised: true, grid, values: () => mapRows(grid.rows(), (row) => sumOfTerms([row], cols)) };
}

export function matrixWeights(model: Model, matrix: Matrix): MatrixWeights {
  const { rows, cols } = matrix;
  const source = sourceOf(model, matrix.name);
  if (source.encoding === 'ladder') {
    const mostLevel = (3 ** mostPlanesIn(readRowPlanes(source, matrix)) - 1) / 2;
    return onGrid({ mostLevel, group: cols, rows: () => readLadderRows(source, matrix) }, cols);
  }
  if (source.encoding !== 'salt-rows')
    return { quantised: false, values: () => floatRows(floatRunOf(source, rows * cols), matrix) };
  const termsOfRows = () => readSaltRows(source, matrix, source.planes);
  if (source.planes > 1)
    return { quantised: true, values: () => mapRows(termsOfRows(), (terms) => sumOfTerms(terms, cols)) };
  return onGrid(
    { mostLevel: 1, group: BLOCK_TRITS, rows: () => mapRows(termsOfRows(), ([only]) => only as LevelRow) },
    cols,
  );
}

export function vectorWeights(model: Model, { name, length }: Vector): Float32Array {
  return readFinite(floatRunOf(sourceOf(model, name), length), name);
}
