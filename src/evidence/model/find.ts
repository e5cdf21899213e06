/** Finds the sealed file or folder that a user names on the command line. */
import { posix } from 'node:path';
import { TritiumError } from '../../errors.js';
import type { BlobSource } from '../../ledger/blobs.js';
import { isCardOrSignature } from '../../platform/files/junk.js';
import { contains, pathIdentity, resolveUserPath } from '../../platform/files/paths.js';
import { namesText } from '../../projections/history/enforcement.js';
import { finishedOutputs, sealedModel, type SealedModel } from './files.js';
import { ownsItsFiles, type LedgerState, type RunState } from '../../projections/run/state.js';

/** `written` is relative to the run's folder or, failing that, to `base`. It may be inside an output. */
export function findSealedModel(
  run: RunState,
  written: string,
  blobs: BlobSource,
  base?: string,
): SealedModel {
  const outputs = finishedOutputs(run);
  const here = resolveUserPath(written, base ?? run.folder);
  for (const absolute of [posix.resolve(run.folder, written), here.path, here.identity]) {
    for (const { path } of outputs) {
      const roots = [posix.resolve(run.folder, path), pathIdentity(path, run.folder)];
      const root = roots.find((each) => contains(each, absolute));
      const model = root !== undefined && sealedModel(run, path + absolute.slice(root.length), blobs.json);
      if (model) return model;
    }
  }
  const remedy =
    outputs.length === 0
      ? 'it has no sealed output yet, so finish it first'
      : `name one of its outputs, or a file or folder inside one: ${namesText(outputs.map(({ path }) => path))}`;
  throw new TritiumError('input', `run ${run.name} (${run.id}) has not sealed ${written}; ${remedy}`);
}

/** Throws if a new file at this absolute path would alter a sealed output. */
export function requireOutsideSeals({ runs }: LedgerState, file: string): void {
  if (isCardOrSignature(file)) return;
  for (const run of [...runs.values()].filter(ownsItsFiles)) {
    const output = finishedOutputs(run).find(({ path }) => contains(pathIdentity(path, run.folder), file));
    if (!output) continue;
    throw new TritiumError(
      'input',
      `${file} would alter the sealed output ${output.path} of run ${run.name}; write it elsewhere, or name a card README.md and a signature model.sig`,
    );
  }
}
