/** The rules of `tritium amend`: which work a change voids or keeps, and the events that record it. */
import { TritiumError } from '../../errors.js';
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { Evidence } from '../../events/values.js';
import type { Draft } from '../../events/vocabulary.js';
import { isWhollyKept } from '../../projections/run/amended-work.js';
import { changedText, doubtCause, stagesInDoubt } from '../../projections/run/doubt.js';
import { policyOf } from '../../projections/run/policy.js';
import { planOf, stageState, type BlobLookup } from '../../projections/run/rules.js';
import { hasWork, type RunState } from '../../projections/run/state.js';
import { affectedStages, hasSameBasis } from '../amendment.js';
import { retriesOnAmendment, retryEvents } from '../sweeps/retries.js';
import { carriedTermChanges } from './terms.js';

export interface AmendmentFacts {
  /** The new plan, and its inputs as they are on disk. */
  readonly plan: FrozenPlan;
  readonly inputs: readonly Evidence[];
  /** One phrase for each way in which the plan, the inputs or the sealed outputs differ from the ledger. */
  readonly differences: readonly string[];
  /** The stages whose sealed outputs were altered. */
  readonly altered: ReadonlySet<string>;
  /** The stages that `--keep` covers. */
  readonly keep: ReadonlySet<string>;
  /** The unfinished stages that can go back to finished work. */
  readonly returning: readonly string[];
}

export interface AmendmentDecision {
  /** Empty when there is nothing to amend. */
  readonly changes: string[];
  readonly reset: string[];
  /** The stages that keep their work although it is affected or in doubt. */
  readonly kept: string[];
  /** The events that precede `run.amended` in its commit. */
  readonly events: Draft[];
}

export function cannotKeep(stage: string, why: string, kind: 'input' | 'altered' = 'input'): TritiumError {
  return new TritiumError(kind, `stage ${stage} cannot be kept: ${why}`);
}

function selectionsUndoneAfterLooks(run: RunState, reset: readonly string[]): string[] {
  const seen = [...new Set(run.looks.map(({ path }) => path))].join(', ');
  return reset
    .filter((name) => seen !== '' && stageState(run, name).selection !== null)
    .map((name) => `the selection ${name} is undone after this run has seen the holdout ${seen}`);
}

/** Throws if the run's recipe cannot keep a stage that the facts ask it to. */
export function decideAmendment(run: RunState, facts: AmendmentFacts, blob: BlobLookup): AmendmentDecision {
  const { plan, inputs, keep, returning } = facts;
  const before = planOf(run, blob);
  const changed = inputs.filter(({ path, digest }) => run.inputs.get(path)?.digest !== digest);
  const proposed = { plan, inputs: new Map(inputs.map((input) => [input.path, input])), stages: run.stages };
  // Work that was kept through a change, and has not continued since, needs no `--keep` when the change is undone.
  const isAsWhenKept = (name: string): boolean => {
    const stage = stageState(run, name);
    const part = stage.parts.at(-1);
    return part !== undefined && isWhollyKept(stage) && hasSameBasis(name, part, proposed, blob);
  };
  const accepted = stagesInDoubt(run).filter(({ name }) => keep.has(name));
  const keeping = new Set(accepted.map(({ name }) => name));
  const affected = affectedStages(before, plan, {
    changedInputs: new Set(changed.map(({ path }) => path)),
    alteredStages: facts.altered,
    isKept(name, needsStand) {
      if (!keep.has(name) && !(needsStand && isAsWhenKept(name))) return false;
      const why = `the ${String(before.recipe)} recipe cannot go on from other settings or inputs; undo the change, or leave out --keep`;
      if (!policyOf(before).keepsWorkAcrossChanges) throw cannotKeep(name, why);
      keeping.add(name);
      return true;
    },
  });
  const kept = [...run.stages.keys()].filter((name) => keeping.has(name));
  const reset = [...affected, ...returning].filter((name) => hasWork(stageState(run, name)));
  const released = [...run.inputs.keys()].filter((path) => !plan.inputs.includes(path));
  // The record holds only the first changes, so those that an auditor must see come first.
  const changes = [
    ...selectionsUndoneAfterLooks(run, reset),
    ...carriedTermChanges(run, before, plan),
    ...accepted.map(({ name, doubt }) =>
      doubt.exit
        ? `what stage ${name} wrote is accepted, although ${doubtCause(doubt.paths, doubt.exit.reason, 'it')}`
        : `what stage ${name} wrote after ${changedText(doubt.paths)} changed is accepted`,
    ),
    ...facts.differences,
    ...returning.map(
      (name) => `stage ${name} goes back to the work that it once finished for this plan and these inputs`,
    ),
  ];
  const events = [
    ...kept.map((stage): Draft => ({ type: 'stage.kept', data: { stage } })),
    ...reset.map((stage): Draft => ({ type: 'stage.reset', data: { stage } })),
    ...released.map((path): Draft => ({ type: 'input.released', data: { path } })),
    ...changed.map((data): Draft => ({ type: 'input.frozen', data })),
  ];
  if (changes.length > 0) return { changes, reset, kept, events };
  const { stages, notices } = retriesOnAmendment(run, plan);
  return { changes: [...notices], reset, kept, events: retryEvents(stages) };
}
