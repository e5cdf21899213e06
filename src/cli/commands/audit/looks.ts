import type { Command } from 'commander';
import { TritiumError } from '../../../errors.js';
import { replay } from '../../../ledger/replay.js';
import { withStore } from '../../../ledger/store.js';
import { measure } from '../../../platform/hashing/measure.js';
import { Home } from '../../../platform/home.js';
import { findContentUses } from '../../../projections/history/content-uses.js';
import { countLooks, nonEmptyFiles } from '../../../projections/run/looks.js';
import { counted, joinLines } from '../../../views/format.js';
import { table } from '../../../views/screen.js';
import { printResult, type JsonFlag } from '../../shared/io.js';

async function looks(path: string, flags: JsonFlag): Promise<void> {
  const measured = await measure(path, { followLinks: true });
  if (!measured) throw new TritiumError('input', `there is no file or folder ${path}; check the path`);
  const { digest, kind, listing = [] } = measured;
  const content = { path, digest, kind };
  const home = new Home();

  const result = await withStore(home, (store) => {
    const { state, head } = replay(store);
    if (!state.identity) {
      throw new TritiumError(
        'unestablished',
        `there is no ledger in ${home.path}; set TRITIUM_HOME to the home that holds it`,
      );
    }
    // The ledger has a folder's listing only if some run froze that very folder.
    const blob = (name: string): unknown => (name === digest ? [...listing] : store.blobs.json(name));
    const digests = new Set([digest, ...nonEmptyFiles(content, blob).map((file) => file.digest)]);
    const seen = [...findContentUses(store.events({ through: head.seq }), digests, store.blobs.json)];
    const withNames = seen.map((each) => ({ ...each, name: state.runs.get(each.run)?.name ?? '' }));
    return { path, digest, ...countLooks(state, [content], blob), seen: withNames };
  });

  printResult(flags, result, () => {
    const { seen, runs, selections } = result;
    if (seen.length === 0) return `No stage in this ledger was given ${path} (${digest}).`;
    const rows = seen.map((each) => [
      new Date(each.at).toISOString(),
      `${each.name} (${each.run})`,
      each.stage,
      each.as,
      each.path,
    ]);
    const ordinary = seen.filter(({ as }) => as === 'input').length;
    return joinLines([
      ...table([['WHEN', 'RUN', 'STAGE', 'AS', 'PATH'], ...rows]),
      '',
      `As a holdout: ${counted(result.looks, 'look')} by ${counted(runs, 'run')}, after ${counted(selections, 'selection')}.`,
      ordinary > 0 && `As an ordinary input, held back from nothing: ${counted(ordinary, 'time')}.`,
    ]);
  });
}

export const examples = ['audit looks data/test.jsonl'];

export function define(command: Command): void {
  command.argument('<file>', 'a file or folder, such as a test set').action(looks);
}
