/** Checks the outputs and checkpoints of a run whose place another has taken, wherever they are now. */
import { isHarmlessChange, evidenceFiles, uncoveredLinks } from '../../evidence/files.js';
import { displayPath } from '../../platform/files/names.js';
import { contains } from '../../platform/files/paths.js';
import { report } from '../findings.js';
import type { FileCheck } from './file-check.js';

/**
 * `recovery/` is the user's to clear, and an altered output is a usual reason to start again. So what differs is a
 * problem only if the run `isNamed`.
 */
export async function checkSupersededFiles(check: FileCheck, isNamed: boolean): Promise<void> {
  const { run, audit, locator } = check;
  const { blobs } = audit.store;
  const altered = new Set<string>();
  for (const path of uncoveredLinks(run, blobs)) check.skip(path, 'link');
  for (const file of evidenceFiles(run, blobs, Infinity).filter(({ subject }) => subject !== 'input')) {
    const { subject, root, digest: expected } = file;
    const path = locator.inFolder(file.path);
    const reading = await audit.readings.of(path, expected);
    const found = reading?.digest ?? null;
    if (reading && found === expected) check.count(reading.bytes);
    else if (isHarmlessChange(file, found)) check.skip(file.path, 'changed');
    else if (isNamed && reading && subject === 'output' && locator.displacement?.isInRecovery(file.path)) {
      if (altered.size < altered.add(root).size) check.addProblem(subject, { path, expected, found });
    } else check.giveUp(file);
  }
  const [first] = check.givenUp;
  if (!isNamed || !first) return;
  const isPruned = locator.displacement
    ?.outputs()
    .some(({ path, state }) => state === 'pruned' && contains(path, first.path));
  const fate = isPruned ? 'was deleted by `tritium gc`' : 'has since been deleted or replaced';
  const message = `run ${run.id} cannot be checked in full: ${String(run.closed?.reason)}, and its ${first.subject} ${displayPath(first.path)} ${fate}; add --no-evidence to check its history alone`;
  report(audit.found, { subject: first.subject, kind: 'unproven', run: run.id, path: first.path, message });
}
