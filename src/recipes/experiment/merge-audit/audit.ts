/** Checks that a saved model is its base with one LoRA adapter merged in, and nothing else. No model is run. */
import { statSync } from 'node:fs';
import { TritiumError } from '../../../errors.js';
import { stampOf } from '../../../platform/files/walk.js';
import { filesIn, folderSha256 } from '../files.js';
import { readAdapter, updatesByTensor } from './adapter.js';
import { compareNonTarget, compareTarget, type Pair, type TargetMetrics } from './compare.js';
import { FailedCheck, tensorsInFolder, type Check, type SavedTensor } from './saved-tensors.js';

const METHOD = 'Each stored weight is compared with the base and the adapter; no model is run';
const ROLES = ['base', 'merged', 'adapter'] as const;

export type MergeFolders = Readonly<Record<(typeof ROLES)[number], string>>;

type MergeMetrics = ReturnType<typeof compareFolders>;

export interface PassedAudit extends MergeMetrics {
  readonly status: 'passed';
  readonly method: string;
  readonly base_sha256: string;
  readonly merged_sha256: string;
  readonly adapter_sha256: string;
}

interface FailedAudit {
  readonly status: 'failed';
  readonly method: string;
  /** The first check that failed. */
  readonly check: Check;
  readonly tensor: string;
  readonly message: string;
}

function pairTensors(folders: MergeFolders): Map<string, Pair> {
  const [base, merged] = [tensorsInFolder(folders.base), tensorsInFolder(folders.merged)];
  const pairs = new Map<string, Pair>();
  for (const name of new Set([...base.keys(), ...merged.keys()])) {
    const [before, after] = [base.get(name), merged.get(name)];
    if (!before || !after) {
      const [has, lacks] = before ? [folders.base, folders.merged] : [folders.merged, folders.base];
      throw new FailedCheck(
        'missing_tensor',
        name,
        `is in ${has}, but not in ${lacks}; merge again from this base`,
      );
    }
    pairs.set(name, { before, after });
  }
  return pairs;
}

function checkShapeAndDtype({ before, after }: Pair): void {
  const formOf = ({ dtype, shape }: SavedTensor) => `${dtype} [${shape.join(', ')}]`;
  if (formOf(before) === formOf(after)) return;
  const problem = `is ${formOf(before)} in the base, but ${formOf(after)} in ${after.path}`;
  throw new FailedCheck(
    'shape_or_dtype',
    after.name,
    `${problem}; a merge must keep both, so use a BF16 base and save in BF16`,
  );
}

function compareFolders(folders: MergeFolders) {
  const adapter = readAdapter(folders.adapter);
  const pairs = pairTensors(folders);
  pairs.forEach(checkShapeAndDtype);
  const updates = updatesByTensor(adapter, new Map([...pairs].map(([name, { before }]) => [name, before])));

  const targets: TargetMetrics[] = [];
  for (const [name, pair] of pairs) {
    const update = updates.get(name);
    if (update) targets.push(compareTarget(pair, update));
    else compareNonTarget(pair);
  }
  const changed = targets.filter(({ changedElements }) => changedElements > 0).length;
  if (changed === 0) {
    const [first = ''] = updates.keys();
    const problem = "equals the base's, as every target does: the adapter's updates are too small for BF16";
    throw new FailedCheck('no_update', first, `${problem}; train for longer, or at a higher rate`);
  }
  const total = (key: keyof TargetMetrics) => targets.reduce((sum, target) => sum + target[key], 0);
  const largest = (key: keyof TargetMetrics) =>
    targets.reduce((max, target) => Math.max(max, target[key]), 0);
  return {
    all_finite: true,
    model_tensors: pairs.size,
    target_tensors: targets.length,
    changed_target_tensors: changed,
    unchanged_target_tensors: targets.length - changed,
    identical_non_target_tensors: pairs.size - targets.length,
    target_elements: total('elements'),
    changed_target_elements: total('changedElements'),
    max_abs_saved_delta: largest('largestDelta'),
    max_abs_merge_error: largest('largestError'),
  };
}

/** Returns a value that changes whenever the folder's digest may have. */
function folderStamp(folder: string): string {
  return JSON.stringify(filesIn(folder).map(({ path, stats }) => [path, stampOf(stats)]));
}

/** Returns the result, whether the merge passes or fails. Throws only if the files cannot be audited. */
export async function auditMerge(folders: MergeFolders): Promise<PassedAudit | FailedAudit> {
  for (const role of ROLES) {
    if (statSync(folders[role], { throwIfNoEntry: false })?.isDirectory()) continue;
    throw new TritiumError(
      'input',
      `${folders[role]} is not a folder; name the ${role} folder that save_pretrained wrote`,
    );
  }
  const stamps = ROLES.map((role) => ({ folder: folders[role], stamp: folderStamp(folders[role]) }));
  let metrics: MergeMetrics;
  try {
    metrics = compareFolders(folders);
  } catch (error) {
    if (!(error instanceof FailedCheck)) throw error;
    const { check, tensor, message } = error;
    return { status: 'failed', method: METHOD, check, tensor, message };
  }
  const digests = {
    base_sha256: await folderSha256(folders.base),
    merged_sha256: await folderSha256(folders.merged),
    adapter_sha256: await folderSha256(folders.adapter),
  };
  // Otherwise the digests could vouch for other bytes than those that were compared.
  const changed = stamps.find(({ folder, stamp }) => folderStamp(folder) !== stamp);
  if (!changed) return { status: 'passed', method: METHOD, ...metrics, ...digests };
  throw new TritiumError(
    'unestablished',
    `${changed.folder} changed during the audit; repeat it when nothing writes there`,
  );
}
