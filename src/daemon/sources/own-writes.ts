/** Makes a one-line run's programs load the library that copies a linked file before they write to it. */
import { basename, delimiter, dirname } from 'node:path';
import type { FrozenPlan } from '../../events/frozen-plan.js';
import { builtPath } from '../../platform/installation.js';
import type { Environment } from '../../protocol/environment.js';

export function withOwnWrites({ one_line }: FrozenPlan, variables: Environment): Environment {
  if (!one_line) return variables;
  const library = builtPath('tritium-own-writes.so');
  // The user's entries stay first, as a sanitizer's runtime must.
  const extended = (name: string, entry: string): Environment => ({
    [name]: [variables[name], entry].filter(Boolean).join(delimiter),
  });
  // The loader splits LD_PRELOAD at spaces too, but not LD_LIBRARY_PATH.
  return library.includes(' ')
    ? {
        ...variables,
        ...extended('LD_PRELOAD', basename(library)),
        ...extended('LD_LIBRARY_PATH', dirname(library)),
      }
    : { ...variables, ...extended('LD_PRELOAD', library) };
}
