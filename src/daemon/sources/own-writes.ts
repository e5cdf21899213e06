/** Makes the programs of a run in its own folder load the library that keeps their writes out of the project. */
import { basename, delimiter, dirname } from 'node:path';
import { builtPath } from '../../platform/installation.js';
import { workingTree } from '../../platform/run-folder.js';
import type { Environment } from '../../protocol/environment.js';
import type { RunContext } from '../context.js';
import { readLinkedFolders } from './project-links.js';

/** What native/os/project_links.cc needs to know of the run, a line each. */
function describeLinks({ run, plan }: RunContext): string {
  const folders = readLinkedFolders(run.folder);
  return [
    run.folder,
    workingTree(run, plan),
    run.createdAt,
    ...folders.map(({ path, isFrozen }) => `${isFrozen ? '=' : '+'}${path}`),
  ].join('\n');
}

export function withOwnWrites(context: RunContext, given: Environment): Environment {
  if (!context.plan.own_folder) return given;
  const variables: Environment = {
    ...given,
    TRITIUM_LINKS: describeLinks(context),
    // A program built with AddressSanitizer would not start behind another library.
    ASAN_OPTIONS: ['verify_asan_link_order=0', given.ASAN_OPTIONS].filter(Boolean).join(':'),
  };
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
