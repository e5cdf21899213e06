/** Finds the programs that run a plan's text commands. */
import { existsSync } from 'node:fs';
import { delimiter, isAbsolute, join } from 'node:path';
import { TritiumError } from '../../errors.js';
import type { FrozenPlan } from '../../events/frozen-plan.js';
import { usesShell } from '../../plan/shell/shell.js';
import type { Environment } from '../../protocol/environment.js';

/** The system's comes first, since a cluster's nodes are sure to have it at the same path. */
export function findBash({ PATH = '' }: Environment): string {
  const folders = ['/bin', ...PATH.split(delimiter).filter((folder) => isAbsolute(folder))];
  const bash = folders.map((folder) => join(folder, 'bash')).find((path) => existsSync(path));
  if (bash !== undefined) return bash;
  throw new TritiumError(
    'input',
    'the default shell is bash, which is neither in /bin nor on the PATH; install it, or give the plan another, such as `shell: [sh, -ec]`',
  );
}

export function demandShell(plan: FrozenPlan, submitted: Environment): void {
  if (plan.shell === 'strict' && [...plan.stages, ...plan.services].some(usesShell)) findBash(submitted);
}
