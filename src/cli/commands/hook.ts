import type { Command } from 'commander';
import { Client } from '../../client/client.js';
import { TritiumError } from '../../errors.js';
import { findRun } from '../../ledger/lookup.js';
import { withStore } from '../../ledger/reader.js';
import { replay } from '../../ledger/replay.js';
import { entryExists } from '../../platform/files/paths.js';
import { Home } from '../../platform/home.js';
import type { RunState } from '../../projections/run/state.js';
import { loadSettings } from '../../protocol/settings.js';
import { hookStatus, hookView } from '../../views/hook.js';
import { RUN } from '../shared/arguments.js';
import { printResult, type JsonFlag } from '../shared/output.js';

async function test(run: RunState | undefined, flags: JsonFlag): Promise<void> {
  if (!run)
    throw new TritiumError('input', 'the hook is tested with a run, and there is none yet; start one first');
  const result = await new Client().testHook(run.id);
  const output = result.output.map((line) => `  | ${line}`);
  if (result.failure !== null)
    throw new TritiumError('stage', [`the hook ${result.failure}`, ...output].join('\n'));
  printResult(flags, result, () =>
    [`the hook succeeded for run ${run.name} (${run.id})`, ...output].join('\n'),
  );
}

async function hook(
  reference: string | undefined,
  flags: JsonFlag & { readonly test?: boolean },
): Promise<void> {
  const home = new Home();
  const settings = entryExists(home.settings) ? loadSettings(home.settings) : {};
  const { state } = await withStore(home, (store) => replay(store));
  const runs = reference === undefined ? [...state.runs.values()] : [findRun(state, reference)];
  if (flags.test) return test(runs.at(-1), flags);
  const status = hookStatus(home.settings, settings, runs);
  printResult(flags, status, () => hookView(status));
}

export const examples = ['hook', 'hook --test  # after editing settings.yaml in the home'];

export function define(command: Command): void {
  command
    .argument('[run]', RUN)
    .option('--test', 'have the daemon run the hook now, for this run or the newest')
    .action(hook);
}
