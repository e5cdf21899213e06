/** What to type next, for a run in any state. */
import { resolve } from 'node:path';
import type { FrozenPlan } from '../events/frozen-plan.js';
import type { Bound } from '../events/vocabulary.js';
import { shellWord } from '../formats/shell.js';
import type { Forecast } from '../projections/history/forecast.js';
import { policyOf } from '../projections/run/policy.js';
import type { RunStatus } from '../projections/status.js';
import { findRecipe } from '../recipes/index.js';
import { alignColumns, widthOf, type Line } from './screen.js';

export interface Step {
  readonly command: string;
  readonly purpose: string;
}

export interface Wording {
  /** The shortest way to name the run, as a word for a shell. */
  readonly reference: string;
  /** An absolute path, as a word for a shell in the user's folder. */
  readonly pathWord: (path: string) => string;
  readonly plan: FrozenPlan;
}

interface Findings {
  /** The stage or service whose log explains a failure. */
  readonly blamed: string | undefined;
  readonly forecast: Forecast | null;
}

const step = (words: string, purpose: string): Step => ({ command: `tritium ${words}`, purpose });

export function startArguments(run: RunStatus, wording: Wording, fresh = false): string {
  return (
    findRecipe(run.recipe)?.startArguments(run, wording, fresh) ??
    `run ${wording.pathWord(resolve(run.folder, run.source))}${fresh ? ' --fresh' : ''}`
  );
}

function resuming(run: RunStatus, wording: Wording, purpose: string): Step {
  const hint = findRecipe(run.recipe)?.resumeHint;
  return step(startArguments(run, wording), hint === undefined ? purpose : `${purpose}; ${hint}`);
}

function whileLive(run: RunStatus, wording: Wording): Step[] {
  const { reference } = wording;
  const running = run.stages.find(({ state }) => state === 'running');
  return [
    run.unattended
      ? resuming(run, wording, 'start a daemon')
      : step(`status ${reference} --watch`, 'follow it'),
    ...(running ? [step(`logs ${reference} ${shellWord(running.name)}`, 'what it has printed')] : []),
    step(`pause ${reference}`, 'stop, to resume later'),
  ];
}

function afterFailure(run: RunStatus, wording: Wording, blamed: string | undefined): Step[] {
  const { reference, plan } = wording;
  const isAltered = run.failure?.kind === 'altered';
  const edited = policyOf(run).hasPlanFile ? 'the plan or an input' : 'the config or an input';
  const amend = step(
    `amend ${reference} --reason TEXT`,
    isAltered ? 'to accept a change' : `if you edit ${edited}`,
  );
  const hasSealed = run.stages.some(({ state }) => state === 'sealed');
  const amending = hasSealed
    ? [step(`amend ${reference} --dry-run`, 'which work an amendment would void'), amend]
    : [amend];
  return [
    ...(blamed === undefined ? [] : [step(`logs ${reference} ${shellWord(blamed)}`, 'the whole log')]),
    ...(isAltered ? [step(`verify --run ${reference}`, 'find what changed')] : []),
    ...(plan.amendable && run.failure?.kind !== 'storage' ? amending : []),
    resuming(run, wording, 'try again'),
  ];
}

function inDoubt(stage: string, { reference, plan }: Wording): Step[] {
  return [
    ...(plan.amendable
      ? [
          step(
            `amend ${reference} --keep ${shellWord(stage)} --reason TEXT`,
            'accept that work, on the record',
          ),
        ]
      : []),
    step(`discard ${reference}`, 'or move it to recovery/, and do it again'),
  ];
}

function withMoreTime(run: RunStatus, wording: Wording, bound: Bound | null = 'budget'): Step[] {
  const source = wording.pathWord(resolve(run.folder, run.source));
  const key = bound === 'limit' ? 'limit' : 'budget';
  return [
    step(`amend ${wording.reference} --reason TEXT`, `after changing \`${key}\` in ${source}`),
    resuming(run, wording, 'go on'),
  ];
}

function afterCompletion(run: RunStatus, wording: Wording): Step[] {
  const { reference } = wording;
  const file = run.name.replace(/[^\w.]+/g, '-').replace(/^[-.]+|-$/g, '') || 'run';
  return [
    ...(findRecipe(run.recipe)?.stepsAfterCompletion?.(run, wording) ?? []),
    step(`report ${reference} --output ${file}.html`, 'see it in a browser'),
    step(`verify --run ${reference}`, 'check every byte'),
    step(`audit export ${reference} --output ${file}.bundle`, 'for an auditor'),
  ];
}

export function nextSteps(run: RunStatus, wording: Wording, { blamed, forecast }: Findings): Step[] {
  if (run.closed && run.closed.as !== 'cancelled') return [step('status', 'see the runs that go on')];
  const { reference, plan } = wording;
  const doubted = run.stages.find(({ doubt }) => doubt);
  if (doubted && ['paused', 'failed', 'exhausted'].includes(run.state)) return inDoubt(doubted.name, wording);
  const mending = forecast?.fits === false && plan.amendable && withMoreTime(run, wording, forecast.bound);
  switch (run.state) {
    case 'running':
    case 'queued':
    case 'interrupted':
      if (mending) return [step(`pause ${reference}`, 'to give it more time'), ...mending];
      return run.state === 'interrupted' ? [resuming(run, wording, 'resume it')] : whileLive(run, wording);
    case 'paused':
      return mending || [resuming(run, wording, 'resume it')];
    case 'failed':
      return afterFailure(run, wording, blamed);
    case 'exhausted':
      if (plan.amendable) return withMoreTime(run, wording);
      return [step(startArguments(run, wording, true), 'start again, with a new budget')];
    case 'cancelled':
      return [step(startArguments(run, wording, true), 'start again')];
    case 'completed':
      return afterCompletion(run, wording);
  }
}

/** A command is never cut, since it has to be copied. Where a comment does not fit beside it, it goes above. */
export function stepLines(steps: readonly Step[], columns: number): Line[] {
  const cells = steps.map(({ command, purpose }) => [command, `# ${purpose}`] as const);
  const table = alignColumns(cells, '  ');
  const loose = cells.flatMap(([command, comment]) => {
    const line = [`  ${command}  ${comment}`];
    return widthOf(line) <= columns ? [line] : [[`  ${comment}:`], [`  ${command}`]];
  });
  return [
    [{ text: 'Next:', tone: 'strong' }],
    ...(table.every((line) => widthOf(line) <= columns) ? table : loose),
  ];
}
