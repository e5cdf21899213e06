/** The home's hook, and its last result for each run. */
import type { Command } from '../events/frozen-plan.js';
import type { HookState, RunState } from '../projections/run/state.js';
import type { Settings } from '../protocol/settings.js';
import { counted, formatSeconds, oneLine } from './format.js';
import { table } from './screen.js';

const MAX_RUNS_SHOWN = 20;

/** The output of `tritium hook --json`. Scripts rely on it, so only add keys. */
export interface HookStatus {
  readonly settings: string;
  readonly hook: { run: Command; on: readonly string[]; budget_share: number; limit_seconds: number } | null;
  /** The runs that have triggered the hook. */
  readonly runs: readonly ({ id: string; name: string; due: string[] } & Pick<
    HookState,
    'failures' | 'last'
  >)[];
}

export function hookStatus(path: string, { hook }: Settings, runs: readonly RunState[]): HookStatus {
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

function runRow({ id, name, due, failures, last }: HookStatus['runs'][number]): string[] {
  const facts = [
    ...(last ? [`on ${last.on}, it ${last.failure ?? 'succeeded'}`] : []),
    ...(failures > (last?.failure ? 1 : 0) ? [`${counted(failures, 'failure')} in all`] : []),
    ...(due.length > 0 ? [`still due on ${due.join(', ')}`] : []),
  ];
  return [oneLine(name), id, oneLine(facts.join('; '))];
}

export function hookView({ settings, hook, runs }: HookStatus): string {
  const rows = table(runs.slice(-MAX_RUNS_SHOWN).map(runRow), '  ');
  const history = rows.length > 0 ? ['When it was last run:', ...rows] : [];
  if (!hook) return [`No hook is set. Write \`hook: {run: COMMAND}\` in ${settings}.`, ...history].join('\n');
  const share = `budget (at ${Number((hook.budget_share * 100).toFixed(2))}%)`;
  const fields = [
    ['run', oneLine([hook.run].flat().join(' '))],
    ['on', hook.on.map((on) => (on === 'budget' ? share : on)).join(', ')],
    ['limit', formatSeconds(hook.limit_seconds)],
  ];
  const ending =
    history.length > 0 ? history : ['It has not been run yet. Try it with `tritium hook --test`.'];
  return [`The hook in ${settings}:`, ...table(fields, '  '), ...ending].join('\n');
}
