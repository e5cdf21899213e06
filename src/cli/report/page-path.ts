/** Where a page may go: over nothing but an earlier one, and into nothing that the ledger vouches for. */
import { closeSync, openSync, readSync, statSync } from 'node:fs';
import { TritiumError } from '../../errors.js';
import { contains, pathIdentity } from '../../platform/files/paths.js';
import { sealedOutputs } from '../../projections/run/evidence.js';
import { ownsItsFiles, type RunState } from '../../projections/run/state.js';
import { PAGE_OPENING } from '../../views/report/page.js';
import { newPath } from '../shared/new-path.js';

function isPage(path: string): boolean {
  if (!statSync(path, { throwIfNoEntry: false })?.isFile()) return false;
  const opening = Buffer.alloc(PAGE_OPENING.length);
  const fd = openSync(path, 'r');
  try {
    readSync(fd, opening);
  } finally {
    closeSync(fd);
  }
  return opening.toString() === PAGE_OPENING;
}

export function pagePath(output: string, runs: Iterable<RunState>): string {
  const path = pathIdentity(output);
  for (const run of [...runs].filter(ownsItsFiles)) {
    const evidence = [...run.inputs.values(), ...sealedOutputs(run)];
    const holder = evidence.find((each) => contains(pathIdentity(each.path, run.folder), path));
    if (!holder) continue;
    throw new TritiumError(
      'input',
      `${output} would alter ${holder.path}, which is evidence of run ${run.id}; choose another --output`,
    );
  }
  return isPage(path) ? path : newPath(output);
}
