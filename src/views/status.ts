import type { RunStatus, StageStatus } from '../projections/status.js';
import { counted, formatMeasurement, formatSeconds, joinLines, table } from './format.js';
import { jobText } from './jobs.js';
import { choiceText } from './selection.js';

const MOST_STAGE_ROWS = 24;

function budgetText({ budget }: RunStatus): string {
  const spent = formatSeconds(budget.spent_seconds);
  return budget.limit_seconds === null ? spent : `${spent} of ${formatSeconds(budget.limit_seconds)}`;
}

function stageDetail({
  state,
  progress,
  metrics,
  checkpoints,
  launches,
  selection,
  job,
}: StageStatus): string {
  const checkpoint = checkpoints.at(-1);
  return [
    job && jobText(job),
    progress &&
      state !== 'sealed' &&
      `${progress.unit} ${progress.done}${progress.total === null ? '' : `/${progress.total}`}`,
    metrics.loss !== undefined && `loss ${formatMeasurement(metrics.loss)}`,
    metrics.reward !== undefined && `reward ${formatMeasurement(metrics.reward)}`,
    metrics.validation_perplexity !== undefined &&
      `validation perplexity ${formatMeasurement(metrics.validation_perplexity)}`,
    state !== 'sealed' && typeof checkpoint === 'number' && `checkpoint at ${checkpoint}`,
    selection && choiceText(selection),
    launches > 1 && `${launches} launches`,
  ]
    .filter(Boolean)
    .join(', ');
}

/** A long plan shows the stages around the first that is not sealed. */
function stageRows({ stages }: RunStatus): string[] {
  const current = stages.findIndex(({ state }) => state !== 'sealed');
  const first = Math.max(
    0,
    Math.min((current < 0 ? Infinity : current) - 3, stages.length - MOST_STAGE_ROWS),
  );
  const shown = stages.slice(first, first + MOST_STAGE_ROWS);
  const rest = stages.length - first - shown.length;
  const rows = shown.map((stage) => [
    stage.name,
    stage.state,
    stage.seconds > 0 ? formatSeconds(stage.seconds) : '',
    stageDetail(stage),
  ]);
  return [
    ...(first > 0 ? [`  (${counted(first, 'sealed stage')})`] : []),
    ...table(rows, '  '),
    ...(rest > 0 ? [`  (${counted(rest, 'more stage')})`] : []),
  ];
}

function remarks(run: RunStatus): string[] {
  return [
    ...run.services.map(
      ({ name, port, ready }) => `service ${name} is ${ready ? 'ready' : 'starting'} on port ${String(port)}`,
    ),
    ...(run.waiting ? [`stage ${run.waiting.stage} is waiting for ${counted(run.waiting.gpus, 'GPU')}`] : []),
    ...run.altered.map((path) => `the sealed output ${path} has been altered`),
    ...(run.closed ? [`closed: ${run.closed.reason}`] : run.failure ? [run.failure.message] : []),
    ...(run.state === 'interrupted' ? ['it was interrupted; repeat the command that started it'] : []),
  ];
}

export function runView(run: RunStatus): string {
  const { deadline, gpu_seconds: gpuSeconds } = run.budget;
  const facts = [
    ['folder', run.folder],
    ['spent', budgetText(run) + (deadline === null ? '' : `, deadline ${new Date(deadline).toISOString()}`)],
    ...(gpuSeconds > 0 ? [['GPU time', formatSeconds(gpuSeconds)]] : []),
    [
      'attempts',
      run.attempts
        .map(({ outcome }) => outcome ?? run.state)
        .slice(-8)
        .join(', ') || 'none',
    ],
  ];
  const notes = remarks(run);
  const lines = [`${run.name} (${run.id}): ${run.state}`, ...table(facts, '  '), '', ...stageRows(run)];
  return joinLines([...lines, ...(notes.length > 0 ? ['', ...notes] : [])]);
}

export function statusView(runs: readonly RunStatus[]): string {
  const [only, other] = runs;
  if (!only) return 'No runs yet. Start one with `tritium run PLAN` or `tritium distill MODEL --text FILE`.';
  if (!other) return runView(only);
  const rows = runs.map((run) => {
    const sealed = run.stages.filter(({ state }) => state === 'sealed').length;
    const state = run.closed && run.closed.as !== 'cancelled' ? run.closed.as : run.state;
    return [run.id, run.name, state, `${sealed}/${run.stages.length}`, budgetText(run), run.folder];
  });
  return joinLines(table([['RUN', 'NAME', 'STATE', 'SEALED', 'SPENT', 'FOLDER'], ...rows]));
}
