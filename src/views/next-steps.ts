/** What to type next, for a run in any state. */
import { basename, resolve } from 'node:path';
import type { FrozenPlan } from '../events/frozen-plan.js';
import type { Bound } from '../events/vocabulary.js';
import { shellWord } from '../formats/shell.js';
import { overridesOf, setFlags } from '../plan/variants/overrides.js';
import type { Forecast } from '../projections/history/forecast.js';
import { policyOf } from '../projections/run/policy.js';
import type { RunStatus } from '../projections/status.js';
import { findRecipe } from '../recipes/index.js';
import { alignColumns, widthOf, type Line } from './screen.js';

export interface NextStep {
  readonly command: string;
  readonly purpose: string;
}

/** What is needed to write commands about a run that the user can paste. */
export interface CommandContext {
  /** The shortest way to name the run, quoted for a shell. */
  readonly reference: string;
  /** Shortens an absolute path for use in the current folder, and quotes it for a shell. */
  readonly pathArgument: (path: string) => string;
  readonly plan: FrozenPlan;
}

interface RunFindings {
  /** The stage or service whose log explains a failure. */
  readonly blamed: string | undefined;
  readonly forecast: Forecast | null;
  /** The working tree differs from the run's stored sources. */
  readonly hasMovedOn?: boolean;
}

const step = (args: string, purpose: string): NextStep => ({ command: `tritium ${args}`, purpose });

export function startArguments(run: RunStatus, context: CommandContext, fresh = false): string {
  if (context.plan.one_line) return `run ${context.reference}${fresh ? ' --fresh' : ''}`;
  const as = context.plan.own_folder ? ` --as ${shellWord(basename(run.folder))}` : '';
  return (
    findRecipe(run.recipe)?.startArguments(run, context, fresh) ??
    `run ${context.pathArgument(resolve(run.folder, run.source))}${setFlags(overridesOf(context.plan))}${as}${fresh ? ' --fresh' : ''}`
  );
}

function resumeStep(run: RunStatus, context: CommandContext, purpose: string): NextStep {
  const hint = findRecipe(run.recipe)?.resumeHint;
  return step(startArguments(run, context), hint === undefined ? purpose : `${purpose}; ${hint}`);
}

function whileLive(run: RunStatus, context: CommandContext): NextStep[] {
  const { reference } = context;
  const running = run.stages.find(({ state }) => state === 'running');
  return [
    run.unattended
      ? resumeStep(run, context, 'start a daemon')
      : step(`status ${reference} --watch`, 'follow it'),
    ...(running ? [step(`logs ${reference} ${shellWord(running.name)}`, 'what it has printed')] : []),
    step(`pause ${reference}`, 'stop, to resume later'),
  ];
}

/** A one-line run has a single stage, so an amendment that does not keep it would only start again. */
function keepingAmendment(run: RunStatus, { reference }: CommandContext, purpose: string): NextStep {
  return step(`amend ${reference} --keep ${shellWord(run.stages[0]?.name ?? '')} --reason TEXT`, purpose);
}

function afterFailure(run: RunStatus, context: CommandContext, blamed: string | undefined): NextStep[] {
  const { reference, plan } = context;
  const isAltered = run.failure?.kind === 'altered';
  const edited = `if you edit ${policyOf(run).hasPlanFile ? 'the plan' : 'the config'} or an input`;
  const amendSteps = [step(`amend ${reference} --reason TEXT`, isAltered ? 'to accept a change' : edited)];
  if (plan.one_line && !isAltered)
    amendSteps[0] = keepingAmendment(run, context, 'if you edit the code, to go on from its files');
  if (run.stages.some(({ state }) => state === 'sealed'))
    amendSteps.unshift(step(`amend ${reference} --dry-run`, 'which work an amendment would void'));
  return [
    ...(blamed === undefined ? [] : [step(`logs ${reference} ${shellWord(blamed)}`, 'the whole log')]),
    ...(isAltered ? [step(`verify --run ${reference}`, 'find what changed')] : []),
    ...(plan.amendable && run.failure?.kind !== 'storage' ? amendSteps : []),
    resumeStep(run, context, 'try again'),
  ];
}

/** A plain `run` would refuse. */
function afterMovingOn(run: RunStatus, context: CommandContext, blamed: string | undefined): NextStep[] {
  const { reference, plan } = context;
  const amendSteps = plan.one_line
    ? [keepingAmendment(run, context, 'accept your changes, and keep its files')]
    : [
        step(`amend ${reference} --dry-run`, 'which work your changes would void'),
        step(`amend ${reference} --reason TEXT`, 'accept them, then run it again'),
      ];
  return [
    ...(blamed === undefined ? [] : [step(`logs ${reference} ${shellWord(blamed)}`, 'the whole log')]),
    step(`${startArguments(run, context)} --frozen`, 'resume on the stored copies'),
    ...(plan.amendable ? amendSteps : []),
  ];
}

function inDoubt(stage: string, { reference, plan }: CommandContext): NextStep[] {
  const keep = `amend ${reference} --keep ${shellWord(stage)} --reason TEXT`;
  return [
    ...(plan.amendable ? [step(keep, 'accept that work, with a recorded reason')] : []),
    step(`discard ${reference}`, 'or move it to recovery/, and do it again'),
  ];
}

function afterEnvironmentChange(run: RunStatus, context: CommandContext): NextStep[] {
  return [
    step(`${startArguments(run, context)} --accept-environment REASON`, 'go on under the changed Python'),
    resumeStep(run, context, 'or put it back first'),
  ];
}

function withMoreTime(run: RunStatus, context: CommandContext, bound: Bound | null = 'budget'): NextStep[] {
  if (context.plan.one_line)
    return [step(`${startArguments(run, context)} --budget TIME`, 'continue, with that much time in all')];
  const source = context.pathArgument(resolve(run.folder, run.source));
  const key = bound === 'limit' ? 'limit' : 'budget';
  return [
    step(`amend ${context.reference} --reason TEXT`, `after changing \`${key}\` in ${source}`),
    resumeStep(run, context, 'continue'),
  ];
}

function afterPassingOver(run: RunStatus, context: CommandContext): NextStep[] {
  const failed = run.stages.find(({ state }) => state === 'failed');
  if (!failed) return [];
  return [
    step(`logs ${context.reference} ${shellWord(failed.name)}`, 'why it failed'),
    ...(run.closed ? [] : [resumeStep(run, context, 'retry what failed')]),
  ];
}

function afterCompletion(run: RunStatus, context: CommandContext): NextStep[] {
  const { reference } = context;
  const file = run.name.replace(/[^\w.]+/g, '-').replace(/^[-.]+|-$/g, '') || 'run';
  return [
    ...afterPassingOver(run, context),
    ...(findRecipe(run.recipe)?.stepsAfterCompletion?.(run, context) ?? []),
    step(`report ${reference} --output ${file}.html`, 'see it in a browser'),
    step(`verify --run ${reference}`, 'check every byte'),
    step(`audit export ${reference} --output ${file}.bundle`, 'for an auditor'),
  ];
}

export function nextSteps(
  run: RunStatus,
  context: CommandContext,
  { blamed, forecast, hasMovedOn }: RunFindings,
): NextStep[] {
  if (run.closed && run.closed.as !== 'cancelled') return [step('status', 'see the other runs')];
  const { reference, plan } = context;
  const inDoubtStage = run.stages.find(({ doubt }) => doubt);
  if (inDoubtStage && ['paused', 'failed', 'exhausted'].includes(run.state))
    return inDoubt(inDoubtStage.name, context);
  if (hasMovedOn && policyOf(plan).mountsCopies && (run.state === 'paused' || run.state === 'failed'))
    return afterMovingOn(run, context, blamed);
  if (run.environment?.pending && ['paused', 'failed'].includes(run.state))
    return afterEnvironmentChange(run, context);
  if (hasMovedOn && policyOf(plan).mountsCopies && run.state === 'exhausted' && plan.amendable)
    return withMoreTime(run, context).map((each) => ({ ...each, command: `${each.command} --frozen` }));
  const moreTimeSteps =
    forecast?.fits === false && plan.amendable && withMoreTime(run, context, forecast.bound);
  switch (run.state) {
    case 'running':
    case 'queued':
    case 'interrupted':
      if (moreTimeSteps) return [step(`pause ${reference}`, 'to give it more time'), ...moreTimeSteps];
      return run.state === 'interrupted' ? [resumeStep(run, context, 'resume it')] : whileLive(run, context);
    case 'paused':
      return moreTimeSteps || [resumeStep(run, context, 'resume it')];
    case 'failed':
      return afterFailure(run, context, blamed);
    case 'exhausted':
      if (plan.amendable) return withMoreTime(run, context);
      return [step(startArguments(run, context, true), 'start again, with a new budget')];
    case 'cancelled':
      return [step(startArguments(run, context, true), 'start again')];
    case 'completed':
      return afterCompletion(run, context);
  }
}

/** Commands are never truncated, since users copy them. A comment that does not fit beside one goes above it. */
export function stepLines(steps: readonly NextStep[], columns: number): Line[] {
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
