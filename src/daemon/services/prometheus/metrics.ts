/** The metrics, made afresh from the ledger's state for each scrape. Dashboards rely on the names: only add to them. */
import { statSync } from 'node:fs';
import { Counter, Gauge, Histogram, type Metric } from 'prom-client';
import { liveStatus } from '../../../ledger/lookup.js';
import { packageVersion } from '../../../platform/installation.js';
import { openAttempt, type RunState } from '../../../projections/run/state.js';
import type { RunStatus, StageStatus } from '../../../projections/status.js';
import type { Context } from '../../context.js';

/** With the fold's bound on a stage's metric names, these bound the number of series. */
const MAX_RUNS = 32;
const MAX_STAGES_PER_RUN = 8;

const RUN_STATES: readonly RunStatus['state'][] = [
  'queued',
  'running',
  'interrupted',
  'paused',
  'failed',
  'exhausted',
  'cancelled',
  'completed',
];

type Labels = Record<string, string>;
/** A sample with no value is left out. */
type Sample = readonly [labels: Labels, value: number | null | undefined];

interface RunWithStatus {
  readonly run: RunState;
  readonly status: RunStatus;
}

function metricOptions(name: string, help: string, samples: readonly Sample[]) {
  return { name, help, labelNames: Object.keys(samples[0]?.[0] ?? {}), registers: [] };
}

function gauge(name: string, help: string, given: number | readonly Sample[]): Metric[] {
  const samples = typeof given === 'number' ? [[{}, given] as const] : given;
  const metric = new Gauge(metricOptions(name, help, samples));
  for (const [labels, value] of samples) if (typeof value === 'number') metric.set(labels, value);
  return samples.length > 0 ? [metric] : [];
}

function counter(name: string, help: string, value: number): Metric[] {
  const metric = new Counter(metricOptions(name, help, []));
  metric.inc(value);
  return [metric];
}

function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

function runLabels({ run }: RunWithStatus): Labels {
  return { run: run.id, name: run.name };
}

/** The stages to export: those that are running, or else the one that ran last. */
function stagesShown({ run, status }: RunWithStatus): StageStatus[] {
  const running = status.stages.filter(({ state }) => state === 'running');
  if (running.length > 0) return running.slice(0, MAX_STAGES_PER_RUN);
  const lastLaunch = ({ name }: StageStatus): number => run.stages.get(name)?.lastLaunch ?? 0;
  return status.stages
    .filter(({ launches }) => launches > 0)
    .sort((a, b) => lastLaunch(a) - lastLaunch(b))
    .slice(-1);
}

function runMetrics(shown: readonly RunWithStatus[]): Metric[] {
  const each = (name: string, help: string, value: (status: RunStatus) => Sample[1]): Metric[] =>
    gauge(
      name,
      help,
      shown.map((one) => [runLabels(one), value(one.status)]),
    );
  const states = shown.flatMap((one) =>
    RUN_STATES.map((state): Sample => [{ ...runLabels(one), state }, Number(one.status.state === state)]),
  );
  return [
    gauge('tritium_run_state', '1 for the state that the run is in, and 0 for the others.', states),
    each('tritium_run_budget_spent_seconds', 'Budget spent.', ({ budget }) => budget.spent_seconds),
    each(
      'tritium_run_budget_limit_seconds',
      'The budget, if the run has one.',
      ({ budget }) => budget.limit_seconds,
    ),
    each(
      'tritium_run_deadline_timestamp_seconds',
      'The deadline, if the run has one.',
      ({ budget }) => budget.deadline && budget.deadline / 1000,
    ),
    each(
      'tritium_run_gpu_seconds',
      'The time of each launch, times its GPUs.',
      ({ budget }) => budget.gpu_seconds,
    ),
    each('tritium_run_attempts', 'Attempts begun.', ({ attempts }) => attempts.length),
    each('tritium_run_stages', 'Stages in the plan.', ({ stages }) => stages.length),
    each(
      'tritium_run_stages_sealed',
      'Stages that are sealed.',
      ({ stages }) => stages.filter(({ state }) => state === 'sealed').length,
    ),
    each(
      'tritium_run_altered_outputs',
      'Sealed outputs that were last seen changed.',
      ({ altered }) => altered.length,
    ),
  ].flat();
}

function stageMetrics(shown: readonly RunWithStatus[]): Metric[] {
  const stages = shown.flatMap((one) =>
    stagesShown(one).map((stage) => ({ stage, labels: { ...runLabels(one), stage: stage.name } })),
  );
  const each = (name: string, help: string, value: (stage: StageStatus) => Sample[1]): Metric[] =>
    gauge(
      name,
      help,
      stages.map(({ stage, labels }) => [labels, value(stage)]),
    );
  const reported = stages.flatMap(({ stage, labels }) =>
    Object.entries(stage.metrics).map(([metric, value]): Sample => [{ ...labels, metric }, Number(value)]),
  );
  return [
    each('tritium_stage_running', '1 while the stage runs.', ({ state }) => Number(state === 'running')),
    each('tritium_stage_launches', 'How often the stage was started.', ({ launches }) => launches),
    each(
      'tritium_stage_progress_done',
      'The steps, or other units, that the stage has done.',
      ({ progress }) => progress?.done,
    ),
    each(
      'tritium_stage_progress_ratio',
      'The share of its work that the stage has done.',
      ({ progress }) => progress?.total && progress.done / progress.total,
    ),
    each('tritium_stage_checkpoint_step', "The step of the stage's newest checkpoint.", ({ checkpoints }) =>
      checkpoints.at(-1),
    ),
    gauge('tritium_stage_metric', 'The latest value of each metric that the stage has reported.', reported),
  ].flat();
}

function daemonMetrics({ ledger, settings }: Context, runs: readonly RunState[]): Metric[] {
  const files = ['', '-wal'].map(
    (ending) => statSync(ledger.home.ledger + ending, { throwIfNoEntry: false })?.size ?? 0,
  );
  const { user, system } = process.cpuUsage();
  return [
    gauge('tritium_build_info', "The daemon's version.", [[{ version: packageVersion() }, 1]]),
    gauge(
      'tritium_settings_valid',
      '0 while settings.yaml cannot be used.',
      Number(settings.current !== undefined),
    ),
    gauge(
      'tritium_hooks_due',
      'Occasions for which the hook has yet to be run to an end.',
      sum(runs.map(({ hook }) => hook.due.length)),
    ),
    counter(
      'tritium_hook_failures_total',
      'Occasions for which the hook failed.',
      sum(runs.map(({ hook }) => hook.failures)),
    ),
    counter('tritium_ledger_events_total', 'Events in the ledger.', ledger.head.seq),
    gauge('tritium_ledger_size_bytes', 'The size of ledger.db with its write-ahead log.', sum(files)),
    counter('process_cpu_seconds_total', "The daemon's processor time.", (user + system) / 1e6),
    gauge('process_resident_memory_bytes', "The daemon's resident memory.", process.memoryUsage.rss()),
    gauge('process_start_time_seconds', 'When the daemon started.', performance.timeOrigin / 1000),
  ].flat();
}

export function commitHistogram(): Histogram {
  return new Histogram({
    ...metricOptions('tritium_ledger_commit_duration_seconds', 'The time to write and sync a commit.', []),
    buckets: [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5],
  });
}

export function collectMetrics(context: Context): Metric[] {
  const { home, state } = context.ledger;
  const runs = [...state.runs.values()];
  const all = runs.map((run) => ({ run, status: liveStatus(home, run) }));
  const isOpen = ({ run }: RunWithStatus): number => Number(openAttempt(run) !== undefined);
  const shown = all
    .toSorted((a, b) => isOpen(b) - isOpen(a) || b.run.latestAt - a.run.latestAt)
    .slice(0, MAX_RUNS);
  const counts = RUN_STATES.map((each): Sample => [
    { state: each },
    all.filter(({ status }) => status.state === each).length,
  ]);
  return [
    ...gauge('tritium_runs', 'Runs in the ledger, by state.', counts),
    ...runMetrics(shown),
    ...stageMetrics(shown),
    ...daemonMetrics(context, runs),
  ];
}
