/** Tied weights. transformers fills a missing one from its twin, and keeps two stored ones apart if they differ. */
import { bytesOf, readRange } from '../formats/bytes.js';
import { FLOAT_ENCODINGS, floatChunks } from '../formats/float-arrays.js';
import type { StoredTensor } from '../formats/safetensors.js';
import type { LoadSettings } from './load-settings.js';
import type { NamedTensor, Weights } from './weights.js';

const CHUNK_BYTES = 1 << 19;
/** The names that transformers' language models give to the token embedding and to the head. */
const TIED_MATRIX =
  /(^|\.)(embed_tokens|wte|embed_in|word_embeddings|shared|lm_head|embed_out|(predictions|lm_head)\.decoder)\.weight$/;
/** In BERT and RoBERTa, the head and its last layer share one bias. */
const TIED_BIAS = /(^|\.)(predictions|lm_head)\.(decoder\.)?bias$/;

/** Whether the config ties two different parameters, given by `tensorKey`. */
export function areTied({ isTied }: LoadSettings, key: string, other: string): boolean {
  return (
    isTied && key !== other && [TIED_MATRIX, TIED_BIAS].some((names) => names.test(key) && names.test(other))
  );
}

/** Returns the keys of the stored tensors that the config ties to `key`, which need not be stored itself. */
export function twinsOf({ settings, tensors }: Weights, key: string): string[] {
  return [...tensors.keys()].filter((other) => areTied(settings, key, other));
}

/** Returns the tensor that a parameter gets its values from: its own, or else a twin's. */
export function tensorFor(weights: Weights, key: string): NamedTensor | undefined {
  return weights.tensors.get(key) ?? weights.tensors.get(twinsOf(weights, key)[0] ?? key);
}

export function haveSameBytes(left: StoredTensor, right: StoredTensor): boolean {
  if (left.bytes !== right.bytes) return false;
  for (let start = 0; start < left.bytes; start += CHUNK_BYTES) {
    const readChunk = ({ path, offset, bytes }: StoredTensor) =>
      readRange(path, offset + start, Math.min(CHUNK_BYTES, bytes - start));
    if (!readChunk(left).equals(readChunk(right))) return false;
  }
  return true;
}

/** Compares values, whatever their storage types. It reads no further than the first difference. */
export function haveSameValues(left: StoredTensor, right: StoredTensor): boolean {
  if (left === right) return true;
  if (left.shape.join() !== right.shape.join()) return false;
  if (left.dtype === right.dtype) return haveSameBytes(left, right);
  const count = left.shape.reduce((product, length) => product * length, 1);
  const [ours, theirs] = [left, right].map(({ path, offset, dtype }) => {
    const encoding = FLOAT_ENCODINGS.get(dtype);
    return encoding && floatChunks({ path, offset, encoding, count });
  });
  if (!ours || !theirs) return false;
  for (const chunk of ours) {
    if (!bytesOf(chunk).equals(bytesOf(theirs.next().value as Float32Array))) return false;
  }
  return true;
}
