/** Forecasts whether the rest of a run fits its time at the current rate, using only what the ledger shows. */
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { Bound, LedgerEvent } from '../../events/vocabulary.js';
import { policyOf } from '../run/policy.js';
import type { RunStatus, StageStatus } from '../status.js';

/** A stage counts as stalled once it is silent for this long, and this many times its longest gap so far. */
const STALL_MS = 60_000;
const STALL_FACTOR = 5;
/** The unit of a bar that covers one of an unknown number of epochs. */
const WITHIN_EPOCH = /^epoch \d+ /;

type ProgressReports = readonly Pick<LedgerEvent<'stage.progress'>, 'at' | 'data'>[];

export interface StageForecast {
  name: string;
  /** Estimated from the stage's own recent progress. */
  seconds_to_go: number | null;
  /** Set once the stage has been silent for far longer than usual. */
  silent_seconds: number | null;
}

/** `status --json` shows these keys: only add to them. */
export interface Forecast {
  /** Null when there is no bound, or it cannot be known. */
  fits: boolean | null;
  /** The time that the stages with an estimate still need. */
  needed_seconds: number;
  /** The time left until `bound`, minus the grace. */
  available_seconds: number | null;
  bound: Bound | null;
  /** The stages that have begun and are not sealed. */
  stages: StageForecast[];
  /** How many stages are assumed to last as long as the others of their `each`, and how many have no estimate. */
  guessed: number;
  untimed: number;
}

interface ForecastContext {
  readonly plan: FrozenPlan;
  readonly graceSeconds: number;
  readonly wall: number;
  /** The newest reports of a stage's last launch, newest first. */
  readonly reportsOf: (stage: string) => ProgressReports;
}

/** The reports since the count last restarted, as it may in each epoch. */
function sinceLastRestart(reports: ProgressReports): ProgressReports {
  const end = reports.findIndex(({ data }, index) => {
    const next = reports[index - 1]?.data ?? data;
    return data.unit !== next.unit || data.total !== next.total || data.done > next.done;
  });
  return end < 0 ? reports : reports.slice(0, end);
}

function forecastStage({ name, state }: StageStatus, reports: ProgressReports, wall: number): StageForecast {
  const recent = sinceLastRestart(reports);
  const [newest, oldest] = [recent[0], recent.at(-1)];
  const unknown = { name, seconds_to_go: null, silent_seconds: null };
  if (!newest || !oldest || newest.at <= oldest.at) return unknown;
  const longestGap = Math.max(...recent.map(({ at }, index) => (recent[index - 1]?.at ?? at) - at));
  const silentMs = state === 'running' ? wall - newest.at : 0;
  if (silentMs > Math.max(STALL_MS, STALL_FACTOR * longestGap))
    return { ...unknown, silent_seconds: silentMs / 1000 };
  const { done, total } = newest.data;
  if (total === null || done === oldest.data.done) return unknown;
  const msEach = (newest.at - oldest.at) / (done - oldest.data.done);
  // The time since the last report counts towards the next one, up to the longest gap so far.
  const ms = (total - done) * msEach - Math.min(silentMs, longestGap);
  return { ...unknown, seconds_to_go: Math.max(0, ms) / 1000 };
}

const groupOf = (name: string): string => name.replace(/\[.*/s, '[');

/** The mean time of the sealed stages of each `each`. Relaunched stages are skipped: they may have repeated work. */
function usualSeconds(stages: readonly StageStatus[]): Map<string, number> {
  const groups = new Map<string, { seconds: number; count: number }>();
  for (const { name, state, launches, seconds } of stages) {
    if (state !== 'sealed' || launches !== 1) continue;
    const sum = groups.get(groupOf(name)) ?? { seconds: 0, count: 0 };
    groups.set(groupOf(name), { seconds: sum.seconds + seconds, count: sum.count + 1 });
  }
  return new Map([...groups].map(([group, { seconds, count }]) => [group, seconds / count]));
}

/** A lower bound on the stages' total time, given their dependencies and the plan's parallelism. */
function minDuration(plan: FrozenPlan, seconds: ReadonlyMap<string, number>): number {
  const ends = new Map<string, number>();
  const lanes = new Map<string, number>();
  let total = 0;
  for (const { name, needs, lane } of plan.stages) {
    const own = seconds.get(name) ?? 0;
    ends.set(name, own + needs.reduce((latest, need) => Math.max(latest, ends.get(need) ?? 0), 0));
    if (lane) lanes.set(lane.name, (lanes.get(lane.name) ?? 0) + own / lane.width);
    total += own;
  }
  return Math.max(total / plan.parallel, ...ends.values(), ...lanes.values());
}

type TimeLeft = Pick<Forecast, 'available_seconds' | 'bound'>;

function timeLeft({ budget }: RunStatus, { graceSeconds, wall }: ForecastContext): TimeLeft {
  const left = (budget.limit_seconds ?? Infinity) - budget.spent_seconds;
  const untilDeadline = ((budget.deadline ?? Infinity) - wall) / 1000;
  const least = Math.min(left, untilDeadline);
  if (least === Infinity) return { available_seconds: null, bound: null };
  const bound = least === left ? 'budget' : 'deadline';
  return { available_seconds: Math.max(0, least - graceSeconds), bound };
}

export function forecastOf(run: RunStatus, context: ForecastContext): Forecast {
  const { plan, reportsOf, wall } = context;
  const usual = usualSeconds(policyOf(plan).hasSimilarStages ? run.stages : []);
  const unsealed = run.stages.filter(({ state, passed_over }) => state !== 'sealed' && !passed_over);
  const stages: StageForecast[] = [];
  const seconds = new Map<string, number>();
  let [guessed, restarts] = [0, false];
  let cutShort: Partial<Forecast> | undefined;
  for (const stage of unsealed) {
    const reports = stage.progress ? reportsOf(stage.name) : [];
    const own = forecastStage(stage, reports, wall);
    if (stage.launches > 0) stages.push(own);
    const guess = (usual.get(groupOf(stage.name)) ?? 0) - (stage.launch?.seconds ?? 0);
    if (own.seconds_to_go !== null) {
      seconds.set(stage.name, own.seconds_to_go);
      restarts ||=
        sinceLastRestart(reports).length < reports.length || WITHIN_EPOCH.test(stage.progress?.unit ?? '');
      const { bound = null, seconds_left: left = null } = stage.launch ?? {};
      if ((bound === 'limit' || bound === 'reserve') && own.seconds_to_go > (left ?? Infinity))
        cutShort ??= { fits: false, needed_seconds: own.seconds_to_go, available_seconds: left, bound };
    } else if (guess > 0 && own.silent_seconds === null) {
      seconds.set(stage.name, guess);
      guessed++;
    }
  }
  const available = timeLeft(run, context);
  const needed = minDuration(plan, seconds);
  // A count that has restarted may do so again, so the rest of its stage has no estimate.
  const untimed = unsealed.length - seconds.size + Number(restarts);
  const overruns = needed >= (available.available_seconds ?? Infinity);
  const fits = overruns ? false : available.bound === null || untimed > 0 ? null : true;
  return { fits, needed_seconds: needed, ...available, stages, guessed, untimed, ...cutShort };
}
