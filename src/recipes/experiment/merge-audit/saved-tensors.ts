/** Lists the tensors in a folder's safetensors files. Only headers are read. */
import { readdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { FLOAT_BYTES, FLOAT_ENCODINGS, type FloatRun } from '../../../formats/float-arrays.js';
import {
  INDEX_FILE,
  readHeader,
  readIndex,
  weightFiles,
  type StoredTensor,
} from '../../../formats/safetensors.js';
import { RepeatedKey } from '../../../formats/strict-json.js';

export interface SavedTensor extends StoredTensor {
  readonly name: string;
  /** Undefined for whole numbers and booleans, which are compared as bytes. */
  readonly floats: FloatRun | undefined;
}

export type SavedTensors = ReadonlyMap<string, SavedTensor>;

function toSavedTensor(name: string, stored: StoredTensor): SavedTensor {
  const { path, offset, dtype } = stored;
  const encoding = FLOAT_ENCODINGS.get(dtype);
  if (encoding === undefined) {
    if (/^(BOOL|[IU]\d+)$/.test(dtype)) return { ...stored, name, floats: undefined };
    throw new TritiumError(
      'input',
      `${path}: ${name} is stored as ${dtype}, which the audit does not support; save it in BF16, F16 or F32`,
    );
  }
  const count = stored.shape.reduce((product, length) => product * length, 1);
  if (stored.bytes === count * FLOAT_BYTES[encoding]) {
    return { ...stored, name, floats: { path, offset, encoding, count } };
  }
  throw new TritiumError(
    'input',
    `${path}: ${name} has ${stored.bytes} bytes, which does not fit its shape; download or save it again`,
  );
}

export function tensorsInFile(path: string): SavedTensor[] {
  try {
    return readHeader(path).map(([name, stored]) => toSavedTensor(name, stored));
  } catch (error) {
    if (!(error instanceof RepeatedKey)) throw error;
    throw new FailedCheck('duplicate_tensor', error.key, `is in ${path} twice; save the file again`);
  }
}

/** Checks that a loader would find every tensor. One that it would not find counts as missing. */
function checkReachable(folder: string, entries: readonly string[], tensors: SavedTensors): void {
  const index = entries.includes(INDEX_FILE) ? readIndex(folder) : undefined;
  for (const [name, file] of index ?? []) {
    if (tensors.has(name)) continue;
    const problem = `is listed in ${join(folder, INDEX_FILE)}, but ${file} does not hold it`;
    throw new FailedCheck('missing_tensor', name, `${problem}; download or save the model again`);
  }
  const loaded = weightFiles(folder, entries);
  for (const { name, path } of tensors.values()) {
    if (index ? index.get(name) === basename(path) : loaded.includes(basename(path))) continue;
    const problem = `is in ${path}, where ${index ? INDEX_FILE : 'a loader'} does not look for it`;
    throw new FailedCheck('index', name, `${problem}; save the model again, in an empty folder`);
  }
}

/** Reads every safetensors file in the folder, so that a stale one from an earlier save is noticed. */
export function tensorsInFolder(folder: string): SavedTensors {
  const entries = readdirSync(folder).sort();
  const files = entries.filter((entry) => entry.endsWith('.safetensors') && !entry.startsWith('.'));
  const tensors = new Map<string, SavedTensor>();
  for (const tensor of files.flatMap((file) => tensorsInFile(join(folder, file)))) {
    const earlier = tensors.get(tensor.name);
    if (earlier) {
      const problem = `is in both ${earlier.path} and ${tensor.path}; remove the stale file`;
      throw new FailedCheck('duplicate_tensor', tensor.name, problem);
    }
    tensors.set(tensor.name, tensor);
  }
  if (tensors.size === 0) {
    throw new TritiumError(
      'input',
      `${folder} holds no safetensors weights; save the model with transformers' save_pretrained`,
    );
  }
  checkReachable(folder, entries, tensors);
  return tensors;
}

/** The checks that a merge can fail. docs/merge-audit.md describes each. */
export type Check =
  | 'duplicate_tensor'
  | 'missing_tensor'
  | 'index'
  | 'shape_or_dtype'
  | 'not_finite'
  | 'adapter_mismatch'
  | 'target_not_bf16'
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
