/** What both export formats share: a model's weights row by row, and the description of an export's contents. */
import { TritiumError } from '../../../errors.js';
import { allFinite, fromHalf, partOf, readFloats, type FloatRun } from '../../../formats/float-arrays.js';
import { familyNamed } from '../../../models/families.js';
import type { TensorSource } from '../engine/engine.js';
import { maxPlanesIn, readLadderRows, readRowPlanes, readSaltRows } from '../formats/artifact/rows.js';
import { readBlockRows, rowValues } from '../formats/blocks/encoding.js';
import type { LevelRow } from '../formats/blocks/levels.js';
import { tensorOf, type Model } from '../model/model.js';
import { BLOCK_TRITS } from '../rules/memory.js';
import type { Matrix, Vector } from '../rules/tensors.js';

const WEIGHTS_PER_READ = 1 << 18;

/** Weights that are each one f16 scale times one integer. `group` of them in a row share a scale. */
interface Grid {
  readonly maxLevel: number;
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

/** Adds up a row's planes in f32 and in order, as the engine does. */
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
  const rowsPerRead = Math.ceil(WEIGHTS_PER_READ / cols);
  for (let first = 0; first < rows; first += rowsPerRead) {
    const values = readFinite(partOf(run, first * cols, Math.min(rowsPerRead, rows - first) * cols), name);
    for (let start = 0; start < values.length; start += cols) yield values.subarray(start, start + cols);
  }
}

function asFloatRun(source: TensorSource, count: number): FloatRun {
  const { encoding } = source;
  if (encoding === 'f32' || encoding === 'f16' || encoding === 'bf16') return { ...source, encoding, count };
  throw new RangeError(`${encoding} is no encoding of floats`);
}

function onGrid(grid: Grid, cols: number): MatrixWeights {
  return { quantised: true, grid, values: () => mapRows(grid.rows(), (row) => sumOfTerms([row], cols)) };
}

export function matrixWeights(model: Model, matrix: Matrix): MatrixWeights {
  const { rows, cols } = matrix;
  const source = tensorOf(model, matrix.name);
  if (source.encoding === 'ladder') {
    const maxLevel = (3 ** maxPlanesIn(readRowPlanes(source, matrix)) - 1) / 2;
    return onGrid({ maxLevel, group: cols, rows: () => readLadderRows(source, matrix) }, cols);
  }
  if (source.encoding === 'blocks') {
    const { grid } = source;
    return {
      quantised: true,
      values: () => mapRows(readBlockRows(source, grid, matrix), (row) => rowValues(grid, row)),
    };
  }
  if (source.encoding !== 'salt-rows')
    return { quantised: false, values: () => floatRows(asFloatRun(source, rows * cols), matrix) };
  const termsOfRows = () => readSaltRows(source, matrix, source.planes);
  if (source.planes > 1)
    return { quantised: true, values: () => mapRows(termsOfRows(), (terms) => sumOfTerms(terms, cols)) };
  const onlyPlanes = () => mapRows(termsOfRows(), ([only]) => only as LevelRow);
  return onGrid({ maxLevel: 1, group: BLOCK_TRITS, rows: onlyPlanes }, cols);
}

export function vectorWeights(model: Model, { name, length }: Vector): Float32Array {
  return readFinite(asFloatRun(tensorOf(model, name), length), name);
}

export interface ExportedTensor {
  readonly type: string;
  readonly weights: number;
  readonly bytes: number;
  /** Whether its values are exactly those of the source. */
  readonly exact: boolean;
}

export interface ExportedFile {
  /** Within the exported folder, or '' for an export that is one file. */
  readonly name: string;
  readonly bytes: number;
  chunks(): Iterable<Uint8Array>;
}

export interface ExportContents {
  readonly tensors: readonly ExportedTensor[];
  readonly files: readonly ExportedFile[];
  /** Where the program that reads the export will tokenise, attend or stop differently, whatever the export says. */
  readonly differences: readonly string[];
}

export function cannotExport({ config }: Model, problem: string): TritiumError {
  return new TritiumError('input', `this ${config.family} model ${problem}`);
}

/** The engine runs any mix of biases and q/k norms, but stock programs expect one mix for each family. */
export function requireStockFamily(model: Model): void {
  const { config, dimensions } = model;
  const family = familyNamed(config.family);
  const refusal = (extra: string) =>
    cannotExport(
      model,
      `has ${extra}, which stock programs would not load as they are; run it with \`tritium generate\``,
    );
  if (dimensions.qkv_bias && family.biases !== 'always') throw refusal('q/k/v biases');
  if (dimensions.qk_norm && !family.qkNorm) throw refusal('q/k norms');
}
