/** The metrics, made afresh from the ledger's state for each scrape. Dashboards rely on the names: only add to them. */
import { statSync } from 'node:fs';
import { Counter, Gauge, Histogram, type Metric } from 'prom-client';
import { liveStatus, standings } from '../../../ledger/lookup.js';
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

/** Gauges by name, each with its help text and its value for one run or stage. */
type Gauges<Item> = Record<string, [help: string, value: (item: Item) => Sample[1]]>;

const RUN_GAUGES: Gauges<RunStatus> = {
  tritium_run_budget_spent_seconds: ['Budget spent.', (run) => run.budget.spent_seconds],
  tritium_run_budget_limit_seconds: ['The budget, if the run has one.', (run) => run.budget.limit_seconds],
  tritium_run_deadline_timestamp_seconds: [
    'The deadline, if the run has one.',
    (run) => run.budget.deadline && run.budget.deadline / 1000,
  ],
  tritium_run_gpu_seconds: ['The time of each launch, times its GPUs.', (run) => run.budget.gpu_seconds],
  tritium_run_attempts: ['Attempts begun.', (run) => run.attempts.length],
  tritium_run_stages: ['Stages in the plan.', (run) => run.stages.length],
  tritium_run_stages_sealed: [
    'Stages that are sealed.',
    (run) => run.stages.filter(({ state }) => state === 'sealed').length,
  ],
  tritium_run_altered_outputs: ['Sealed outputs that were last seen changed.', (run) => run.altered.length],
};

const STAGE_GAUGES: Gauges<StageStatus> = {
  tritium_stage_running: ['1 while the stage runs.', ({ state }) => Number(state === 'running')],
  tritium_stage_launches: ['How often the stage was started.', ({ launches }) => launches],
  tritium_stage_progress_done: [
    'The steps, or other units, that the stage has done.',
    ({ progress }) => progress?.done,
  ],
  tritium_stage_progress_ratio: [
    'The share of its work that the stage has done.',
    ({ progress }) => progress?.total && progress.done / progress.total,
  ],
  tritium_stage_checkpoint_step: [
    "The step of the stage's newest checkpoint.",
    ({ checkpoints }) => checkpoints.at(-1),
  ],
  tritium_stage_cpu_seconds: [
    "The processor time of the stage's launches.",
    ({ usage }) => usage?.cpu_seconds,
  ],
  tritium_stage_cpu_cores: ['The cores that the stage is using.', ({ usage }) => usage?.now?.cpu_cores],
  tritium_stage_memory_bytes: ['The memory that the stage holds.', ({ usage }) => usage?.now?.memory_bytes],
  tritium_stage_peak_memory_bytes: [
    'The most memory that the stage has held.',
    ({ usage }) => usage?.peak_memory_bytes,
  ],
  tritium_stage_gpu_busy_ratio: [
    "How busy the stage's GPUs are, on average.",
    ({ usage }) => usage?.now?.gpu_percent && usage.now.gpu_percent / 100,
  ],
  tritium_stage_gpu_memory_bytes: [
    'The GPU memory that the stage holds.',
    ({ usage }) => usage?.now?.gpu_memory_bytes,
  ],
  tritium_stage_peak_gpu_memory_bytes: [
    'The most GPU memory that the stage has held.',
    ({ usage }) => usage?.peak_gpu_memory_bytes,
  ],
};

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

function gauges<Item>(table: Gauges<Item>, items: readonly (readonly [Labels, Item])[]): Metric[] {
  return Object.entries(table).flatMap(([name, [help, value]]) => {
    const samples = items.map(([labels, item]): Sample => [labels, value(item)]);
    return gauge(name, help, samples);
  });
}

/** The stages to export: those that are running, or else the one that ran last. */
function stagesShown(run: RunState, status: RunStatus): StageStatus[] {
  const running = status.stages.filter(({ state }) => state === 'running');
  if (running.length > 0) return running.slice(0, MAX_STAGES_PER_RUN);
  const lastLaunch = ({ name }: StageStatus): number => run.stages.get(name)?.lastLaunch ?? 0;
  return status.stages
    .filter(({ launches }) => launches > 0)
    .sort((a, b) => lastLaunch(a) - lastLaunch(b))
    .slice(-1);
}

function runMetrics(shown: readonly RunWithStatus[]): Metric[] {
  const runs = shown.map(({ run, status }) => [{ run: run.id, name: run.name }, status] as const);
  const states = runs.flatMap(([labels, status]) =>
    RUN_STATES.map((state): Sample => [{ ...labels, state }, Number(status.state === state)]),
  );
  return [
    ...gauge('tritium_run_state', '1 for the state that the run is in, and 0 for the others.', states),
    ...gauges(RUN_GAUGES, runs),
  ];
}

function stageMetrics(shown: readonly RunWithStatus[]): Metric[] {
  const stages = shown.flatMap(({ run, status }) =>
    stagesShown(run, status).map(
      (stage) => [{ run: run.id, name: run.name, stage: stage.name }, stage] as const,
    ),
  );
  const reported = stages.flatMap(([labels, { metrics }]) =>
    Object.entries(metrics).map(([metric, value]): Sample => [{ ...labels, metric }, Number(value)]),
  );
  return [
    ...gauges(STAGE_GAUGES, stages),
    ...gauge(
      'tritium_stage_metric',
      'The latest value of each metric that the stage has reported.',
      reported,
    ),
  ];
}

function daemonMetrics({ ledger, settings }: Context): Metric[] {
  const { runs } = ledger.state;
  const files = ['', '-wal'].map(
    (ending) => statSync(ledger.home.ledger + ending, { throwIfNoEntry: false })?.size ?? 0,
  );
  const { user, system } = process.cpuUsage();
  const isValid = settings.current !== undefined;
  const hooksDue = sum(runs.active().map(({ hook }) => hook.due.length));
  const hookFailures = sum(runs.find(['flag', 'hook failed']).map(({ hook }) => hook.failures));
  return [
    gauge('tritium_build_info', "The daemon's version.", [[{ version: packageVersion() }, 1]]),
    gauge('tritium_settings_valid', '0 while settings.yaml cannot be used.', Number(isValid)),
    gauge('tritium_hooks_due', 'Occasions for which the hook has yet to be run to an end.', hooksDue),
    counter('tritium_hook_failures_total', 'Occasions for which the hook failed.', hookFailures),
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
  const withStatus = (run: RunState): RunWithStatus => ({ run, status: liveStatus(home, run) });
  const active = state.runs.active();
  const chosen = new Set(active.filter(openAttempt).sort((a, b) => b.latestAt - a.latestAt));
  for (const run of state.runs.newest(['latestAt', { prefix: '' }]))
    if (chosen.add(run).size >= MAX_RUNS) break;
  const shown = [...chosen].slice(0, MAX_RUNS).map(withStatus);
  const tallies = [
    ...standings(state).map(({ standing: [state], count }) => ({ state, count })),
    ...active.map((run) => ({ state: liveStatus(home, run).state, count: 1 })),
  ];
  const counts = RUN_STATES.map((each): Sample => [
    { state: each },
    sum(tallies.flatMap(({ state, count }) => (state === each ? count : []))),
  ]);
  return [
    ...gauge('tritium_runs', 'Runs in the ledger, by state.', counts),
    ...runMetrics(shown),
    ...stageMetrics(shown),
    ...daemonMetrics(context),
  ];
}
