/** The members of a run's sweeps, and the scores that its selections gave them. */
import type { FrozenPlan, FrozenStage } from '../../events/frozen-plan.js';
import type { Measurement } from '../../events/values.js';
import { familyOf } from '../run/rules.js';
import type { RunState } from '../run/state.js';

/** The stages of `each` groups that have the same values, such as `train[0.1]` and `score[0.1]`. */
export interface Member {
  /** That of its first stage. */
  readonly name: string;
  values: Readonly<Record<string, string>>;
  readonly stages: FrozenStage[];
  /** What selections read from its outputs, by the key of each number. */
  readonly scores: Map<string, Measurement>;
  isChosen: boolean;
}

/** A recipe's stages and those of early plans have their values only in their names. */
function valuesOf({ name, parameters }: FrozenStage): Member['values'] | undefined {
  const suffix = name.slice(familyOf(name).length);
  return parameters ?? (suffix === '' ? undefined : { each: suffix.slice(1, -1) });
}

/** The name of the number at these keys of a JSON file. */
export function scoreName(keys: readonly string[], otherwise = 'score'): string {
  return keys.length > 0 ? keys.join('.') : otherwise;
}

function addScores(run: RunState, plan: FrozenPlan, byStage: ReadonlyMap<string, Member>): void {
  for (const { name: stage, select } of plan.stages) {
    const selection = run.stages.get(stage)?.selection;
    if (!select || !selection) continue;
    for (const [index, { name, values, score, second }] of select.candidates.entries()) {
      const member = byStage.get(name) ?? byStage.get(score.stage);
      if (!member) continue;
      if (Object.keys(values).length > 0) member.values = values;
      member.isChosen ||= name === selection.chosen;
      const [first, other] = [selection.scores[index], selection.seconds?.[index]];
      if (typeof first === 'number') member.scores.set(scoreName(score.keys), first);
      if (second && typeof other === 'number') member.scores.set(scoreName(second.keys, 'second'), other);
    }
  }
}

export function membersOf(run: RunState, plan: FrozenPlan): Member[] {
  const [byValues, byStage] = [new Map<string, Member>(), new Map<string, Member>()];
  for (const stage of plan.stages) {
    const values = valuesOf(stage);
    if (!values) continue;
    const key = JSON.stringify(Object.entries(values).sort());
    const member: Member = byValues.get(key) ?? {
      name: stage.name,
      values,
      stages: [],
      scores: new Map(),
      isChosen: false,
    };
    member.stages.push(stage);
    byValues.set(key, member);
    byStage.set(stage.name, member);
  }
  addScores(run, plan, byStage);
  return [...byValues.values()];
}
