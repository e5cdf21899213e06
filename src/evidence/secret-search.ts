/** Searches a run's files for the values of its plan's `secrets`. */
import { readRange } from '../formats/bytes.js';
import { spellingsOf } from '../formats/masking.js';
import { onDisk } from '../platform/files/names.js';
import { statIfPresent } from '../platform/files/paths.js';
import { readChunks } from '../platform/hashing/digest.js';

const MAX_TEXT_BYTES = 64 << 20;
/** Binary files and longer texts are searched only this far from each end, where settings and headers are. */
const END_BYTES = 1 << 20;
/** Data sets and weights, which are not opened at all. */
const BULK_DATA = /\.(jpe?g|png|webp|tiff?|wav|flac|mp[34]|npy|parquet|arrow|safetensors|gguf|gz|zst|xz)$/i;

/** Whether the file holds one of `values`. Returns undefined if it is absent, or of a kind that is not searched. */
export async function holdsSecretValue(
  path: string,
  values: readonly string[],
): Promise<boolean | undefined> {
  const spellings = spellingsOf(values).map((each) => Buffer.from(each));
  const stats = spellings.length === 0 || BULK_DATA.test(path) ? undefined : statIfPresent(path);
  if (!stats?.isFile()) return undefined;
  const holds = (bytes: Buffer): boolean => spellings.some((each) => bytes.includes(each));
  const size = Number(stats.size);
  if (size <= 2 * END_BYTES) return holds(readRange(onDisk(path), 0, size));
  const start = readRange(onDisk(path), 0, END_BYTES);
  if (size > MAX_TEXT_BYTES || start.includes(0))
    return holds(start) || holds(readRange(onDisk(path), size - END_BYTES, END_BYTES));
  const overlap = Math.max(...spellings.map(({ length }) => length));
  let window = Buffer.alloc(0);
  let isFound = false;
  await readChunks(path, (chunk) => {
    window = Buffer.concat([window.subarray(-overlap), chunk]);
    isFound ||= holds(window);
  });
  return isFound;
}
