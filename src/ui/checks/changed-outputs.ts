/** Compares a run's sealed outputs with the disk cheaply: it reads only small files, and only if their times have moved. */
import { posix } from 'node:path';
import { describeDifference, differenceOf, EvidenceScanner } from '../../evidence/comparison.js';
import type { BlobSource } from '../../ledger/blobs.js';
import { entryExists, joinUnnormalised } from '../../platform/files/paths.js';
import { displayPath } from '../../platform/files/names.js';
import { changedAt, stampOf, type FileStats } from '../../platform/files/walk.js';
import { settledAfter } from '../../platform/hashing/digest-cache.js';
import type { Digests } from '../../platform/hashing/measure.js';
import { sealedOutputs } from '../../projections/run/evidence.js';
import { filesOf } from '../../projections/run/listings.js';
import { planOf } from '../../projections/run/rules.js';
import type { RunState } from '../../projections/run/state.js';
import type { ChangedOutput } from '../api.js';

const MAX_READ_BYTES = 64n << 20n;
/** Stands for the digest of a file that may have changed, and is too large to read unasked. */
const UNREAD = 'unread';

export interface OutputCheck {
  readonly run: RunState;
  readonly blobs: BlobSource;
  /** The last time at which the outputs of this stage were known to be as sealed. */
  readonly intactAt: (stage: string) => number;
  /** The digests that earlier checks have read, by each file's stamp. This check adds to them. */
  readonly read: Map<string, string>;
}

/** Making a hard link moves a file's change time, but not its modification time. */
function wasOnlyLinked({ nlink, mtimeNs }: FileStats, since: number): boolean {
  return nlink > 1n && Number(mtimeNs / 1_000_000n) <= since;
}

export async function changedOutputs({ run, blobs, intactAt, read }: OutputCheck): Promise<ChangedOutput[]> {
  const outputs = sealedOutputs(run).filter(({ path }) => !run.altered.has(path));
  // A folder that was moved, or is on a disk that is not mounted, says nothing of what is in it.
  if (!entryExists(run.folder)) {
    const text = `the run's folder ${run.folder} is gone, so its outputs cannot be checked`;
    return outputs.slice(0, 1).map(({ path }) => ({ path, altered: false, text }));
  }
  const onDisk = (path: string): string => posix.normalize(joinUnnormalised(run.folder, path));
  const sealed = new Map<string, { digest: string; since: number }>();
  let allowance = MAX_READ_BYTES;
  // The scanner reads a file only if this gives no digest for it.
  const digests: Digests = {
    get(path, stats) {
      const known = sealed.get(posix.normalize(path));
      if (known && changedAt(stats) <= known.since) return known.digest;
      if (stats.size > allowance) return known && wasOnlyLinked(stats, known.since) ? known.digest : UNREAD;
      allowance -= stats.size;
      return read.get(stampOf(stats));
    },
    remember(_path, stats, digest, readAt) {
      if (readAt > settledAfter(stats)) read.set(stampOf(stats), digest);
    },
    save: () => undefined,
  };
  const scanner = new EvidenceScanner(run.folder, planOf(run, blobs.json).ignore, digests, { run, blobs });
  const changed: ChangedOutput[] = [];
  for (const output of outputs) {
    for (const { path, digest } of filesOf(output, blobs.json))
      sealed.set(onDisk(path), { digest, since: intactAt(output.stage) });
    const now = await scanner.output(output.path, output);
    const difference = differenceOf(output, now, blobs);
    if (!difference) continue;
    const { path } = output;
    const file = displayPath(difference.path);
    if (!difference.found?.startsWith(UNREAD))
      changed.push({ path, altered: true, text: `the sealed output ${describeDifference(difference)}` });
    else if (now?.bytes !== output.bytes)
      changed.push({ path, altered: true, text: `the sealed output ${path} has changed in size` });
    else {
      const text = `the sealed output ${file} has been touched since it was sealed; Verify shows whether its contents differ`;
      changed.push({ path, altered: false, text });
    }
  }
  return changed;
}
