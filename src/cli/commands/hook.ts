import type { Command } from 'commander';
import { Client } from '../../client/client.js';
import { TritiumError } from '../../errors.js';
import { findRun } from '../../ledger/lookup.js';
import { replay } from '../../ledger/replay.js';
import { withStore } from '../../ledger/store.js';
import { entryExists } from '../../platform/files/paths.js';
import { Home } from '../../platform/home.js';
import type { RunState } from '../../projections/run/state.js';
import { loadSettings, type Settings } from '../../protocol/settings.js';
import { counted, formatSeconds } from '../../views/format.js';
import { table } from '../../views/screen.js';
import { printResult, RUN, type JsonFlag } from '../shared/io.js';

const MAX_RUNS_SHOWN = 20;

/** Returns the output of `hook --json`, with the runs that have triggered the hook. Scripts rely on its keys. */
function hookStatus(path: string, { hook }: Settings, runs: readonly RunState[]) {
  return {
    settings: path,
    hook: hook
      ? { run: hook.run, on: hook.on, budget_share: hook.budget, limit_seconds: hook.limit / 1000 }
      : null,
    runs: runs
      .map(({ id, name, hook: { due, failures, last } }) => ({
        id,
        name,
        due: due.map(({ on }) => on),
        failures,
        last,
      }))
      .filter(({ due, last }) => due.length > 0 || last),
  };
}

type HookStatus = ReturnType<typeof hookStatus>;

function runRow({ id, name, due, failures, last }: HookStatus['runs'][number]): string[] {
  const facts = [
    ...(last ? [`on ${last.on}, it ${last.failure ?? 'succeeded'}`] : []),
    ...(failures > (last?.failure ? 1 : 0) ? [`${counted(failures, 'failure')} in all`] : []),
    ...(due.length > 0 ? [`still due on ${due.join(', ')}`] : []),
  ];
  return [name, id, facts.join('; ')];
}

function hookView({ settings, hook, runs }: HookStatus): string[] {
  const rows = table(runs.slice(-MAX_RUNS_SHOWN).map(runRow), '  ');
  const history = rows.length > 0 ? ['When it was last run:', ...rows] : [];
  if (!hook) return [`No hook is set. Write \`hook: {run: COMMAND}\` in ${settings}.`, ...history];
  const share = `budget (at ${Number((hook.budget_share * 100).toFixed(2))}%)`;
  const fields = [
    ['run', [hook.run].flat().join(' ')],
    ['on', hook.on.map((on) => (on === 'budget' ? share : on)).join(', ')],
    ['limit', formatSeconds(hook.limit_seconds)],
  ];
  const ending =
    history.length > 0 ? history : ['It has not been run yet. Try it with `tritium hook --test`.'];
  return [`The hook in ${settings}:`, ...table(fields, '  '), ...ending];
}

async function testHook(run: RunState | undefined, flags: JsonFlag): Promise<void> {
  if (!run)
    throw new TritiumError('input', 'the hook is tested with a run, and there is none yet; start one first');
  const result = await new Client().testHook(run.id);
  const output = result.output.map((line) => `  | ${line}`);
  if (result.failure !== null)
    throw new TritiumError('stage', [`the hook ${result.failure}`, ...output].join('\n'));
  printResult(flags, result, () => [`the hook succeeded for run ${run.name} (${run.id})`, ...output]);
}

async function hook(
  reference: string | undefined,
  flags: JsonFlag & { readonly test?: boolean },
): Promise<void> {
  const home = new Home();
  const settings = entryExists(home.settings) ? loadSettings(home.settings) : {};
  const runs = await withStore(home, (store) => {
    const { state } = replay(store);
    if (reference !== undefined) return [findRun(state, reference)];
    return flags.test
      ? [...state.runs.values()]
      : state.runs.find(['flag', 'active'], ['hookedAt', { prefix: '' }]);
  });
  if (flags.test) return testHook(runs.at(-1), flags);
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
