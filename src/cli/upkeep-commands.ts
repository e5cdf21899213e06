import { KEPT_CHECKPOINTS } from '../evidence/gc/garbage.js';
import type { Verb } from './program.js';
import { lazily, RUN, wholeNumber } from './shared/arguments.js';

export function addUpkeepVerbs(verb: Verb): void {
  verb('gc', 'show the old checkpoints, caches and recovery/ that can go; --delete frees them, on the record')
    .argument('[run]', `${RUN}; by default, every run`)
    .option('--delete', 'delete what it shows')
    .option(
      '--keep-checkpoints <n>',
      "how many of a finished stage's newest stay",
      wholeNumber,
      KEPT_CHECKPOINTS,
    )
    .action(lazily(async () => (await import('./gc.js')).gc));
  verb('hook', 'show the command that is run when a run ends or nears its budget, and how it has fared')
    .argument('[run]', RUN)
    .option('--test', 'have the daemon run it now, for this run or the newest')
    .action(lazily(async () => (await import('./hook.js')).hook));
}
