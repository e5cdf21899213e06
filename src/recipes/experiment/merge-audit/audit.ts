/** Checks that a saved model is its base with one LoRA adapter merged in, and nothing else. No model is run. */
import { existsSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { INDEX_FILE, SINGLE_FILE } from '../../../models/weight-files.js';
import { stampOf } from '../../../platform/files/walk.js';
import { filesIn, folderSha256 } from '../files.js';
import { readAdapter, type Adapter } from './adapter.js';
import { compareNonTarget, compareTarget, targetFloats, type TargetMetrics } from './compare.js';
import { pairTensors, type Models, type Pair } from './pairs.js';
import { mergeType } from './precision.js';
import {
  FailedCheck,
  readBase,
  readMerged,
  unreadFiles,
  type Check,
  type SavedTensor,
} from './saved-tensors.js';
import { findTargets, withCopies } from './targets.js';

const METHOD = 'Each stored weight is compared with the base and the adapter; no model is run';
const ROLES = ['base', 'merged', 'adapter'] as const;

export type MergeFolders = Readonly<Record<(typeof ROLES)[number], string>>;

type MergeMetrics = ReturnType<typeof compareModels>;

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

function checkShapeAndDtype({ before, after }: Pair): void {
  const isSameKind = before.floats ? after.floats !== undefined : before.dtype === after.dtype;
  if (isSameKind && before.shape.join() === after.shape.join()) return;
  const formOf = ({ dtype, shape }: SavedTensor) => `${dtype} [${shape.join(', ')}]`;
  const problem = `is ${formOf(before)} in the base, but ${formOf(after)} in ${after.path}`;
  throw new FailedCheck('shape_or_dtype', after.name, `${problem}; merge again from this base`);
}

function compareModels(adapter: Adapter, models: Models) {
  const { pairs: stored, ignored } = pairTensors(models);
  const pairs = withCopies(adapter, stored, models);
  pairs.forEach(checkShapeAndDtype);
  const { updates, tied } = findTargets(adapter, pairs, models);
  const targetPairs = [...pairs].filter(([key]) => updates.has(key)).map(([, pair]) => pair);
  const merge = mergeType(targetPairs.map(({ after }) => targetFloats(after)));

  const targets: TargetMetrics[] = [];
  let identical = 0;
  for (const [key, pair] of pairs) {
    const update = updates.get(key);
    if (update) targets.push(compareTarget(pair, update, merge));
    else identical += Number(compareNonTarget(pair, merge));
  }
  const changed = targets.filter(({ changedElements }) => changedElements > 0).length;
  if (changed === 0) {
    const first = targetPairs[0]?.after.name ?? '';
    const problem = `equals the base's, as every target does: the adapter's updates are too small for ${merge.toUpperCase()}`;
    throw new FailedCheck('no_update', first, `${problem}; train for longer, or at a higher rate`);
  }
  const total = (key: keyof TargetMetrics) => targets.reduce((sum, target) => sum + target[key], 0);
  const largest = (key: keyof TargetMetrics) =>
    targets.reduce((max, target) => Math.max(max, target[key]), 0);
  const cast = pairs.size - targets.length - identical;
  const ignoredFiles = (['base', 'merged'] as const).flatMap((role) =>
    unreadFiles(models[role]).map((name) => `${role}/${name}`),
  );
  return {
    all_finite: true,
    model_tensors: pairs.size,
    target_tensors: targets.length,
    changed_target_tensors: changed,
    unchanged_target_tensors: targets.length - changed,
    identical_non_target_tensors: identical,
    target_elements: total('elements'),
    changed_target_elements: total('changedElements'),
    max_abs_saved_delta: largest('largestDelta'),
    max_abs_merge_error: largest('largestError'),
    // Experiments pin their audits by digest, so these keys are absent from the result of a plain BF16 merge.
    ...(merge !== 'bf16' && { merge_dtype: merge.toUpperCase() }),
    ...(cast > 0 && { cast_non_target_tensors: cast }),
    ...(tied.length > 0 && { tied_targets: tied }),
    ...(ignored.length > 0 && { ignored_tensors: ignored.map(({ name }) => name) }),
    ...(ignoredFiles.length > 0 && { ignored_files: ignoredFiles }),
  };
}

/** Saving shards leaves an older model.safetensors in place, which then hides them. */
function staleFileHint(folder: string): string {
  const single = join(folder, SINGLE_FILE);
  if (!existsSync(single) || !existsSync(join(folder, INDEX_FILE))) return '';
  return ` (transformers loads ${single} and not the shards that ${INDEX_FILE} lists; if it is the older, remove it)`;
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
    const adapter = readAdapter(folders.adapter);
    metrics = compareModels(adapter, { base: readBase(folders.base), merged: readMerged(folders.merged) });
  } catch (error) {
    if (!(error instanceof FailedCheck)) throw error;
    const { check, tensor } = error;
    const message = error.message + staleFileHint(folders.merged);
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
