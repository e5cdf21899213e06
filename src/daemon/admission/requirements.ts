/** What a plan requires of its submitter's environment: a shell, GPUs and secrets. */
import { existsSync } from 'node:fs';
import { delimiter, isAbsolute, join } from 'node:path';
import { TritiumError } from '../../errors.js';
import type { FrozenPlan } from '../../events/frozen-plan.js';
import { usesShell } from '../../plan/shell/shell.js';
import { visibleGpus } from '../../platform/hardware.js';
import type { Environment } from '../../protocol/environment.js';
import { localGpus } from '../../scheduler/decide.js';

/** Prefers /bin/bash, since a cluster's nodes are sure to have it at the same path. */
export function findBash({ PATH = '' }: Environment): string {
  const folders = ['/bin', ...PATH.split(delimiter).filter((folder) => isAbsolute(folder))];
  const bash = folders.map((folder) => join(folder, 'bash')).find((path) => existsSync(path));
  if (bash !== undefined) return bash;
  throw new TritiumError(
    'input',
    'the default shell is bash, which is neither in /bin nor on the PATH; install it, or give the plan another, such as `shell: [sh, -ec]`',
  );
}

export function requireShell(plan: FrozenPlan, variables: Environment): void {
  if (plan.shell === 'strict' && [...plan.stages, ...plan.services].some(usesShell)) findBash(variables);
}

/** Returns the GPUs that the submitter can see, or none if the plan needs none. Throws if a stage needs more. */
export async function requireGpus({ stages }: FrozenPlan, variables: Environment): Promise<string[]> {
  const largest = stages.reduce((most, stage) => (localGpus(stage) > localGpus(most) ? stage : most));
  const wanted = localGpus(largest);
  const gpus = wanted > 0 ? await visibleGpus(variables) : [];
  if (gpus.length >= wanted) return gpus;
  throw new TritiumError(
    'input',
    `stage ${largest.name} has \`gpus: ${wanted}\`, but ${gpus.length} can be seen; lower it, or check nvidia-smi and CUDA_VISIBLE_DEVICES`,
  );
}

export function requireSecrets({ secrets = [] }: FrozenPlan, variables: Environment): void {
  const missing = secrets.filter((name) => !Object.hasOwn(variables, name) || variables[name] === '');
  if (missing.length === 0) return;
  throw new TritiumError(
    'input',
    `the plan's \`secrets\` has ${missing.join(', ')}, which ${missing.length > 1 ? 'are' : 'is'} not set here; export ${missing.length > 1 ? 'them' : 'it'}, and repeat the command`,
  );
}
