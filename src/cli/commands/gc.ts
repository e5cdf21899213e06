import type { Command } from 'commander';
import { Client } from '../../client/client.js';
import { findGarbage } from '../../client/find-garbage.js';
import { bytesOf, type Garbage, type RunGarbage } from '../../evidence/gc/garbage.js';
import { KEPT_CHECKPOINTS } from '../../evidence/gc/garbage.js';
import { formatBytes, printable } from '../../views/format.js';
import { garbageView, givenUp } from '../../views/garbage.js';
import { RUN, wholeNumber } from '../shared/arguments.js';
import { printResult, type JsonFlag } from '../shared/output.js';

interface Flags extends JsonFlag {
  readonly delete?: boolean;
  readonly keepCheckpoints: number;
}

function itemKey(item: Garbage): string | number {
  return item.kind === 'checkpoint' ? item.checkpoint : item.path;
}

async function collect(found: RunGarbage, { keepCheckpoints }: Flags): Promise<RunGarbage> {
  if (found.garbage.length === 0 && !found.unfinished) return found;
  process.stderr.write(
    printable(`checking and deleting ${formatBytes(bytesOf(found.garbage))} of ${found.name}\n`),
  );
  const result = await new Client().collectGarbage(found.id, { keepCheckpoints });
  if (result.skipped !== null) return result;
  // A daemon that takes over midway finishes the deletion at its start, so its reply omits those items.
  const reported = new Set([...result.garbage, ...result.kept].map(itemKey));
  return {
    ...result,
    garbage: [...found.garbage.filter((item) => !reported.has(itemKey(item))), ...result.garbage],
  };
}

async function gc(run: string | undefined, flags: Flags): Promise<void> {
  const deleted = flags.delete === true;
  const runs: RunGarbage[] = [];
  for (const found of await findGarbage({ run, keepCheckpoints: flags.keepCheckpoints }))
    runs.push(deleted ? await collect(found, flags) : found);
  const bytes = bytesOf(runs.flatMap(({ garbage }) => garbage));
  printResult(flags, { deleted, bytes, gives_up: givenUp(runs), runs }, () => garbageView(runs, deleted));
}

export const examples = ['gc  # only lists', 'gc --delete', 'gc tune --delete --keep-checkpoints 0'];

export function define(command: Command): void {
  command
    .argument('[run]', `${RUN}; by default, every run`)
    .option('--delete', 'delete what is listed')
    .option(
      '--keep-checkpoints <n>',
      "how many of a finished stage's newest checkpoints to keep",
      wholeNumber,
      KEPT_CHECKPOINTS,
    )
    .action(gc);
}
