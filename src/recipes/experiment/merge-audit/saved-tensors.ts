/** Opens the folders of a merge. Only headers are read. */
import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { FLOAT_BYTES, FLOAT_ENCODINGS, type FloatRun } from '../../../formats/float-arrays.js';
import { readHeader } from '../../../formats/safetensors.js';
import { RepeatedKey } from '../../../formats/strict-json.js';
import { readLoadSettings } from '../../../models/load-settings.js';
import { twinsOf } from '../../../models/ties.js';
import { isIndex, readIndex, safetensorsAmong, weightFiles } from '../../../models/weight-files.js';
import {
  DuplicateTensor,
  indexFaults,
  isStaleBuffer,
  readWeights,
  refuseAdapter,
  tensorKey,
  type NamedTensor,
  type Weights,
} from '../../../models/weights.js';

export interface SavedTensor extends NamedTensor {
  /** Undefined for whole numbers and booleans, which are compared as bytes. */
  readonly floats: FloatRun | undefined;
}

export function toSavedTensor(stored: NamedTensor): SavedTensor {
  const { name, path, offset, dtype } = stored;
  const encoding = FLOAT_ENCODINGS.get(dtype);
  if (encoding === undefined) {
    if (/^(BOOL|[IU]\d+)$/.test(dtype)) return { ...stored, floats: undefined };
    throw new TritiumError(
      'input',
      `${path}: ${name} is stored as ${dtype}, which the audit does not support; save it in BF16, F16 or F32`,
    );
  }
  const count = stored.shape.reduce((product, length) => product * length, 1);
  if (stored.bytes === count * FLOAT_BYTES[encoding]) {
    return { ...stored, floats: { path, offset, encoding, count } };
  }
  throw new TritiumError(
    'input',
    `${path}: ${name} has ${stored.bytes} bytes, which does not fit its shape; download or save it again`,
  );
}

/** Runs `read`, and turns a name that is stored twice into a failed check. */
function failingDuplicates<Result>(path: string, read: () => Result): Result {
  try {
    return read();
  } catch (error) {
    if (error instanceof DuplicateTensor)
      throw new FailedCheck('duplicate_tensor', error.tensor, error.problem);
    if (!(error instanceof RepeatedKey)) throw error;
    throw new FailedCheck('duplicate_tensor', error.key, `is in ${path} twice; save it again`);
  }
}

export function tensorsInFile(path: string): SavedTensor[] {
  return failingDuplicates(path, () => readHeader(path)).map(([name, stored]) =>
    toSavedTensor({ ...stored, name }),
  );
}

/** Refuses a folder whose stored weights are not those that a model would compute with. */
function requirePlainWeights(folder: string): void {
  refuseAdapter(folder);
  if (!readLoadSettings(folder).isQuantised) return;
  throw new TritiumError(
    'input',
    `${folder} has a quantization_config, which the audit does not support; merge into the unquantised model`,
  );
}

/** A fault in the base says nothing about the merge, so it is bad input and fails no check. */
export function readBase(folder: string): Weights {
  requirePlainWeights(folder);
  return readWeights(folder);
}

function missingFromShard(tensor: string, index: string, file: string): FailedCheck {
  const problem = `is listed in ${index}, but ${file} does not hold it`;
  return new FailedCheck('missing_tensor', tensor, `${problem}; download or save the model again`);
}

/** Also checks that a loader that goes by the index would find every tensor. */
export function readMerged(folder: string): Weights {
  requirePlainWeights(folder);
  const files = weightFiles(folder);
  for (const index of files.filter(isIndex).map((name) => join(folder, name))) {
    const lost = [...readIndex(index)].find(([, file]) => !existsSync(join(folder, file)));
    if (lost) throw missingFromShard(lost[0], index, lost[1]);
  }
  const weights = failingDuplicates(folder, () => readWeights(folder, files));
  for (const { index, tensor, listed = '', found } of indexFaults(weights)) {
    if (found !== undefined) throw misplaced(tensor, found, index);
    const key = tensorKey(tensor, weights.settings);
    if (!isStaleBuffer(weights, key) && twinsOf(weights, key).length === 0)
      throw missingFromShard(tensor, index, listed);
  }
  return weights;
}

function misplaced(tensor: string, path: string, loader: string): FailedCheck {
  const problem = `is in ${path}, where ${loader} does not look for it`;
  return new FailedCheck('index', tensor, `${problem}; save the model again, in an empty folder`);
}

/** Returns the names of the folder's safetensors files that transformers does not read. */
export function unreadFiles({ folder, files }: Weights): string[] {
  return safetensorsAmong(readdirSync(folder)).filter((name) => !files.includes(name));
}

/** Fails if one of these parameters, which the model lacks, is in a file that transformers does not read. */
export function failIfMisplaced(weights: Weights, keys: ReadonlySet<string>): void {
  for (const path of unreadFiles(weights).map((name) => join(weights.folder, name))) {
    const found = readHeader(path).find(([name]) => keys.has(tensorKey(name, weights.settings)));
    if (found) throw misplaced(found[0], path, 'transformers');
  }
}

/** The checks that a merge can fail. docs/merge-audit.md describes each. */
export type Check =
  | 'duplicate_tensor'
  | 'missing_tensor'
  | 'index'
  | 'shape_or_dtype'
  | 'not_finite'
  | 'adapter_mismatch'
  | 'non_target_changed'
  | 'wrong_update'
  | 'no_update';

/** The files are readable, but are not a faithful merge. Files that cannot be audited are bad input instead. */
export class FailedCheck extends TritiumError {
  constructor(
    readonly check: Check,
    readonly tensor: string,
    /** The rest of a sentence about the tensor. */
    problem: string,
  ) {
    super('altered', `${tensor} ${problem}`);
  }
}
