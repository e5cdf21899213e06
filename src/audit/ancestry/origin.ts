/** Where a sealed output came from, over all the runs behind it. It reads only the history. */
import { posix } from 'node:path';
import type { EnvironmentSummary, GitState } from '../../events/environment.js';
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { Isolation } from '../../events/sources.js';
import type { FileDigest, Measurement } from '../../events/values.js';
import { isModelCompanion } from '../../evidence/model/names.js';
import { maskTokens } from '../../formats/credentials.js';
import { membersOf } from '../../projections/comparing/members.js';
import { paramsOf, paramValue, type Param } from '../../projections/comparing/params.js';
import { memberRows, runRow, type RunRow } from '../../projections/comparing/rows.js';
import { enforcedOn, type Enforced } from '../../projections/history/enforcement.js';
import { planOf } from '../../projections/run/rules.js';
import type { RunState } from '../../projections/run/state.js';
import { assumedLiveness, statusOf, type RunStatus } from '../../projections/status.js';
import { findRecipe } from '../../recipes/index.js';
import type { Ancestry, Seal, Step } from './ancestry.js';
import { originInputsOf, type OriginInput, type OriginInputs } from './origin-inputs.js';

const WEAKEST_FIRST = ['none', 'landlock', 'namespaces'] as const;

export interface OriginRun extends Readonly<Pick<RunStatus, 'id' | 'name' | 'recipe' | 'state' | 'budget'>> {
  /** Its stages that led to the output, oldest first. */
  readonly stages: string[];
  /** The plan or config file. This, `git` and `params` are as they were at the seal, whatever was amended since. */
  readonly source: FileDigest;
  /** The commit that its sources came from. */
  readonly git: GitState | null;
  readonly environment: EnvironmentSummary | null;
  /** For the output of a sweep's member, these two are the member's. */
  readonly params: Record<string, Param>;
  readonly metrics: Record<string, Measurement>;
  readonly amendments: readonly string[];
  readonly holdout: { readonly looks: number; readonly selections: number };
  readonly enforced: Enforced;
}

/** `tritium verify --subject --json` prints this: only add to it. */
export interface Origin extends OriginInputs {
  readonly output: Seal & { readonly run_name: string; readonly at: number };
  /** Set if the output is a candidate's. `accepted` is false if no candidate met the selection's condition. */
  readonly selection: {
    readonly chosen: string;
    readonly is_chosen: boolean;
    readonly accepted: boolean;
  } | null;
  /** The output's own run first, then its ancestors, newest first. */
  readonly runs: OriginRun[];
  /** All that those runs spent, on other stages and failed attempts too. */
  readonly cost: { readonly seconds: number; readonly gpu_seconds: number };
  /** How many launches of those runs read a holdout. */
  readonly looks: number;
  /** The most looks, by any run of the ledger, that one of their selections came after. */
  readonly prior_looks: number;
  readonly amendments: { readonly run: string; readonly reason: string }[];
  /** The weakest of any launch in those runs. */
  readonly isolation: Isolation['method'];
  readonly key: Enforced['key'];
  /** The runs that made reused outputs, and that this history does not hold. */
  readonly absent_runs: string[];
}

/** The last selection in which the stage's outputs were a candidate's. */
export function selectionOf(run: RunState, plan: FrozenPlan, stage: string): Origin['selection'] {
  const member = membersOf(run, plan).find(({ stages }) => stages.some(({ name }) => name === stage));
  const own = new Set(member?.stages.map(({ name }) => name));
  const paths = new Set(run.stages.get(stage)?.outputs.map(({ path }) => path));
  for (const { name, select } of plan.stages.toReversed()) {
    const selection = run.stages.get(name)?.selection;
    const candidates = select?.candidates.filter(
      ({ name: candidate, score, values }) =>
        own.has(candidate) || own.has(score.stage) || Object.values(values).some((value) => paths.has(value)),
    );
    if (!selection || !candidates?.length) continue;
    const { chosen, accepted } = selection;
    return { chosen, is_chosen: candidates.some((candidate) => candidate.name === chosen), accepted };
  }
  return null;
}

/** The run's parameters and metrics, or those of the sweep's member to which `stage` belongs. */
function rowOf(
  ancestry: Ancestry,
  run: RunState,
  status: RunStatus,
  stage: string,
): Pick<RunRow, 'params' | 'metrics'> {
  const plan = planOf(run, ancestry.blobs.json);
  const results = [...run.stages.values()].flatMap(({ name, state }) => {
    const record = state === 'sealed' ? ancestry.lastRecord(run.id, name) : undefined;
    return (record && findRecipe(run.recipe)?.resultMetrics?.(record)) ?? [];
  });
  const facts = { run, plan, status, results: new Map(results) };
  const whole = runRow(facts);
  const member = membersOf(run, plan).find(({ stages }) => stages.some(({ name }) => name === stage));
  if (!member || member.isChosen) return whole;
  const row = memberRows(facts).find((each) => each.member === member.name);
  // The run's metrics are those of the chosen candidate, so they say nothing of another.
  const isPassedOver = selectionOf(run, plan, stage)?.is_chosen === false;
  return row ?? (isPassedOver ? { params: whole.params, metrics: new Map() } : whole);
}

/** The parameters of steps that were sealed before an amendment changed the plan. */
function earlierParams(ancestry: Ancestry, run: RunState, steps: readonly Step[]): RunRow['params'] {
  const [newest] = steps;
  const plan = planOf(ancestry.basisOf(newest?.seq ?? 0) ?? run, ancestry.blobs.json);
  const standing = steps
    .filter(({ seq }) => ancestry.isStanding(seq))
    .flatMap(({ stage }) => run.stages.get(stage) ?? []);
  return paramsOf(plan, standing, plan.stages.find(({ name }) => name === newest?.stage)?.parameters).params;
}

function originRun(ancestry: Ancestry, run: RunState, steps: readonly Step[]): OriginRun {
  const status = statusOf(run, assumedLiveness(run));
  const { id, name, recipe, state, budget } = status;
  const [newest] = steps;
  const basis = ancestry.basisOf(newest?.seq ?? 0);
  const isStanding = steps.every(({ seq }) => ancestry.isStanding(seq));
  const row = isStanding ? rowOf(ancestry, run, status, newest?.stage ?? '') : undefined;
  const params = row && basis?.plan === run.plan ? row.params : earlierParams(ancestry, run, steps);
  const shown = (param: Param): Param => (typeof param === 'string' ? paramValue(maskTokens(param)) : param);
  return {
    id,
    name,
    recipe,
    state,
    budget,
    stages: [...new Set(steps.map(({ stage }) => stage).reverse())],
    source: basis?.source ?? { path: run.source, digest: run.sourceDigest },
    git: basis?.git ?? null,
    environment: newest?.environment ?? null,
    params: Object.fromEntries([...params].map(([key, param]) => [key, shown(param)])),
    metrics: Object.fromEntries(row?.metrics ?? []),
    amendments: run.amendments,
    holdout: {
      looks: new Set(run.looks.map(({ launch }) => launch)).size,
      selections: new Set(run.looks.map(({ selection }) => selection)).size,
    },
    enforced: enforcedOn(run),
  };
}

function sumOf(values: readonly number[]): number {
  return values.reduce((total, value) => total + Math.round(1000 * value), 0) / 1000;
}

export function originOf(ancestry: Ancestry, seal: Seal): Origin {
  const steps = ancestry.stepsBehind([seal.seq]);
  const states = [...new Set(steps.map(({ run }) => run))].flatMap((id) => ancestry.state.runs.get(id) ?? []);
  const stepsOf = ({ id }: RunState): Step[] => steps.filter(({ run }) => run === id);
  const runs = states.map((run) => originRun(ancestry, run, stepsOf(run)));
  const inputs = states.map((run) => originInputsOf(ancestry, run, stepsOf(run)));
  const stages = states.flatMap((run) => [...run.stages.values()]);
  const absent = steps.flatMap(({ seq }) => ancestry.absentMaker(seq) ?? []);
  const methods = [
    ...states.flatMap(({ enforced }) => enforced.map(({ method }) => method)),
    ...stages.flatMap(({ reused }) => reused?.isolation ?? []),
  ];
  const isolation = WEAKEST_FIRST.find((method) => methods.includes(method)) ?? 'none';
  // A run's spend includes what it carried from its predecessor.
  const isCounted = (index: number): boolean => states.some(({ id }) => id === states[index]?.carry?.run);
  const [own] = states;
  const models = inputs.flatMap(({ base_models }) => base_models);
  const folderOf = (run: string, path: string): string =>
    posix.resolve(ancestry.state.runs.get(run)?.folder ?? '/', path, '..');
  const modelFolders = new Set(
    models.flatMap(({ run, weights }) => weights.map(({ path }) => folderOf(run, path))),
  );
  // An export reads the base model's tokenizer again, without its weights.
  const isApartFromModel = ({ run, path }: OriginInput): boolean =>
    !(isModelCompanion(path) && modelFolders.has(folderOf(run, path)));
  return {
    output: { ...seal, run_name: own?.name ?? '', at: steps[0]?.at ?? 0 },
    selection: own ? selectionOf(own, planOf(own, ancestry.blobs.json), seal.stage) : null,
    runs,
    code: inputs.flatMap(({ code }) => code).filter(isApartFromModel),
    data: inputs.flatMap(({ data }) => data).filter(isApartFromModel),
    holdouts: inputs.flatMap(({ holdouts }) => holdouts),
    base_models: models,
    cost: {
      seconds: sumOf(
        runs.map(
          ({ budget }, index) => budget.spent_seconds - (isCounted(index) ? budget.carried_seconds : 0),
        ),
      ),
      gpu_seconds: sumOf(runs.map(({ budget }) => budget.gpu_seconds)),
    },
    looks: sumOf(runs.map(({ holdout }) => holdout.looks)),
    prior_looks: stages.reduce((most, { selection }) => Math.max(most, selection?.prior_looks ?? 0), 0),
    amendments: runs.flatMap(({ id, amendments }) => amendments.map((reason) => ({ run: id, reason }))),
    isolation,
    key: isolation === 'none' ? 'readable' : 'hidden',
    absent_runs: [...new Set(absent)],
  };
}
