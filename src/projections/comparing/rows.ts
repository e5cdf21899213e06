/** Runs and the members of their sweeps as rows, which `runs`, `diff` and the report compare. */
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { Measurement } from '../../events/values.js';
import { lastMetrics } from '../reported/latest.js';
import { stageState } from '../run/rules.js';
import type { RunState, StageState } from '../run/state.js';
import type { RunStatus, StageStatus } from '../status.js';
import { membersOf, scoreName, type Member } from './members.js';
import { paramsOf, paramValue, type Param, type Params } from './params.js';

export const SECONDS_PER_HOUR = 3600;

/** A member takes the first of these that any of its stages is in, and is `completed` once all are sealed. */
const MEMBER_STATES = ['running', 'failed', 'queued', 'interrupted', 'pending', 'skipped'] as const;

/** Every state that a row can show. */
export const ROW_STATES: readonly string[] = [
  ...MEMBER_STATES,
  ...['paused', 'completed', 'exhausted', 'cancelled', 'superseded', 'carried'],
];

export interface RunRow extends Params {
  readonly id: string;
  readonly name: string;
  /** Set in the row of a sweep's member. */
  readonly member: string | null;
  readonly state: RunStatus['state'] | (typeof MEMBER_STATES)[number];
  readonly closed: NonNullable<RunState['closed']>['as'] | null;
  readonly folder: string;
  readonly recipe: string | null;
  readonly startedAt: number;
  /** Without what a carry brought, which the predecessor's row has. */
  readonly seconds: number;
  readonly gpuSeconds: number;
  /** Rows with the same value here have the same names of parameters, which then need not be read. */
  readonly paramNames?: string;
  /** The last value of each. */
  readonly metrics: ReadonlyMap<string, Measurement>;
  /** How many members the run has. It is 0 in a member's row. */
  readonly members: number;
  /** The member that a selection chose. In a member's row it is set only if that is the one. */
  readonly chosen: string | null;
  /** The metric by which the plan's last selection chooses. */
  readonly goal: { readonly metric: string; readonly isHighest: boolean } | null;
}

/** A run with all that its rows are made from. */
export interface RunFacts {
  readonly run: RunState;
  readonly plan: FrozenPlan;
  readonly status: RunStatus;
  /** The metrics that its recipe's stages state in records. */
  readonly results?: ReadonlyMap<string, number>;
}

function statesOf(run: RunState, { stages }: Pick<FrozenPlan, 'stages'>): StageState[] {
  return stages.map(({ name }) => stageState(run, name));
}

function stagesOutside(run: RunState, members: readonly Member[]): StageState[] {
  const inside = new Set(members.flatMap(({ stages }) => stages.map(({ name }) => name)));
  return [...run.stages.values()].filter(({ name }) => !inside.has(name));
}

/** Of two stages that report one name, the later counts. */
function metricsOf(stages: readonly StageState[]): Map<string, Measurement> {
  return new Map(stages.flatMap((stage) => Object.entries(lastMetrics(stage))));
}

/** The members that stand for the run: the chosen ones, or else those that have not failed, or else all. */
function leadingMembers(run: RunState, members: readonly Member[]): readonly Member[] {
  const chosen = members.filter(({ isChosen }) => isChosen);
  const sound = members.filter((member) => statesOf(run, member).every(({ state }) => state !== 'failed'));
  return [chosen, sound].find(({ length }) => length > 0) ?? members;
}

function goalOf({ stages }: FrozenPlan): RunRow['goal'] {
  const select = stages.findLast((stage) => stage.select)?.select;
  if (!select) return null;
  return { metric: scoreName(select.candidates[0]?.score.keys ?? []), isHighest: select.goal === 'highest' };
}

/** A sweep's row has the values and metrics of its chosen member, beside those of its other stages. */
export function runRow(
  { run, plan, status, results = new Map() }: RunFacts,
  members = membersOf(run, plan),
): RunRow {
  const leading = new Set(leadingMembers(run, members));
  const chosen = members.filter(({ isChosen }) => isChosen);
  const passedOver = members.filter((member) => !leading.has(member));
  const metrics = new Map([...metricsOf(stagesOutside(run, passedOver)), ...results]);
  // A later stage may report the same name for a holdout, which must not give way to the selection's score.
  const later = metricsOf(stagesOutside(run, members));
  for (const [name, score] of chosen.flatMap(({ scores }) => [...scores]))
    if (!later.has(name)) metrics.set(name, score);
  const unchosen = members.filter(({ isChosen }) => !isChosen);
  const values = Object.fromEntries(chosen.flatMap((member) => Object.entries(member.values)));
  const { spent_seconds, carried_seconds, gpu_seconds } = status.budget;
  return {
    id: run.id,
    name: run.name,
    member: null,
    state: status.state,
    closed: run.closed?.as ?? null,
    folder: run.folder,
    recipe: run.recipe,
    startedAt: run.createdAt,
    seconds: Math.round(1000 * (spent_seconds - carried_seconds)) / 1000,
    gpuSeconds: gpu_seconds,
    ...paramsOf(plan, stagesOutside(run, unchosen), values),
    metrics,
    members: members.length,
    chosen: chosen.at(-1)?.name ?? null,
    goal: goalOf(plan),
  };
}

function secondsOf(stage: StageStatus | undefined): number {
  return (stage?.seconds ?? 0) + (stage?.launch?.seconds ?? 0);
}

/** One row for each member of the run's sweeps, or the run's own row if it has none. */
export function memberRows(facts: RunFacts): RunRow[] {
  const { run, plan, status } = facts;
  const members = membersOf(run, plan);
  const whole = runRow(facts, members);
  // A recipe's groups are steps of one piece of work, and only its candidates are alternatives.
  const listed = members.filter(({ scores }) => run.recipe === null || scores.size > 0);
  if (listed.length === 0) return [whole];
  const statuses = new Map(status.stages.map((stage) => [stage.name, stage]));
  return listed.map((member) => {
    const stages = statesOf(run, member);
    const states = stages.map(({ name }) => statuses.get(name)?.state);
    const times = member.stages.map(({ name, gpus }) => ({ seconds: secondsOf(statuses.get(name)), gpus }));
    return {
      ...whole,
      member: member.name,
      state: MEMBER_STATES.find((state) => states.includes(state)) ?? 'completed',
      seconds: times.reduce((total, { seconds }) => total + seconds, 0),
      gpuSeconds: times.reduce((total, { seconds, gpus }) => total + seconds * (gpus ?? 0), 0),
      ...paramsOf(plan, stages, member.values),
      metrics: new Map([...metricsOf(stages), ...member.scores]),
      members: 0,
      chosen: member.isChosen ? member.name : null,
    };
  });
}

/** The state to show. JSON has it as `status` does, where a closed run is `completed` or `cancelled`. */
export function shownState({ state, closed }: Pick<RunRow, 'state' | 'closed'>): string {
  return closed === null || closed === 'cancelled' ? state : closed;
}

/** A row as `tritium runs --json` shows it. Outside scripts rely on these keys: only add to them. */
export interface RunSummary {
  id: string;
  name: string;
  member?: string;
  state: RunRow['state'];
  closed: RunRow['closed'];
  folder: string;
  recipe: string | null;
  started_at: number;
  seconds: number;
  gpu_hours: number;
  chosen: string | null;
  params: Record<string, Param>;
  metrics: Record<string, Measurement>;
}

export function summaryOf(row: RunRow): RunSummary {
  const { id, name, member, state, closed, folder, recipe, seconds, chosen } = row;
  return {
    id,
    name,
    ...(member !== null && { member }),
    state,
    closed,
    folder,
    recipe,
    started_at: row.startedAt,
    seconds,
    gpu_hours: row.gpuSeconds / SECONDS_PER_HOUR,
    chosen,
    params: Object.fromEntries([...row.params].map(([key, param]) => [key, paramValue(param)])),
    metrics: Object.fromEntries(row.metrics),
  };
}

export interface Totals {
  runs: number;
  seconds: number;
  gpu_hours: number;
}

export function totalsOf(rows: readonly RunRow[]): Totals {
  return {
    runs: new Set(rows.map(({ id }) => id)).size,
    seconds: rows.reduce((ms, { seconds }) => ms + Math.round(1000 * seconds), 0) / 1000,
    gpu_hours: rows.reduce((total, { gpuSeconds }) => total + gpuSeconds, 0) / SECONDS_PER_HOUR,
  };
}
