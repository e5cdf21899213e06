/** The rules on selections and holdouts. `tritium check` and the daemon both apply them to a frozen plan. */
import type { FrozenPlan, FrozenStage } from '../events/frozen-plan.js';
import { SELECT_COMMAND } from '../events/selection.js';
import { contains, overlap, pathIdentity } from '../platform/files/paths.js';
import { stageHoldouts } from '../projections/run/looks.js';
import { selectionFigures } from './freeze-select.js';
import { filterOf } from './inputs.js';
import { stagesAfter } from './ordering.js';
import { mentions } from './templates.js';

/** `about` is a stage, a service, or a path that is an input or a holdout. */
export interface HoldoutProblem {
  readonly of: 'select' | 'use' | 'service' | 'input' | 'holdout';
  readonly about: string;
  readonly holdout?: string;
  readonly message: string;
}

function selectProblem(stage: FrozenStage, plan: FrozenPlan): string | undefined {
  const { select, run, check, outputs, needs, every_attempt } = stage;
  if (!select) return undefined;
  if (run !== SELECT_COMMAND || check !== null || every_attempt || outputs.length !== 1 || outputs[0]?.atomic)
    return 'a `select` stage has one output, and no `run`, `check`, `atomic` or `every_attempt`';
  if (new Set(select.candidates.map(({ name }) => name)).size < select.candidates.length)
    return 'two candidates have the same name; rename one';
  if (select.candidates.some(({ second }) => (second === null) !== (select.provided === null)))
    return 'each candidate has a second figure if, and only if, the rule has `provided`';
  for (const { stage: name, path } of selectionFigures(select)) {
    const source = plan.stages.find((each) => each.name === name);
    if (!needs.includes(name) || !source?.outputs.some((output) => contains(output.path, path)))
      return `${path} must be an output of ${name}, which must be in \`needs\``;
    if (source.every_attempt) return `${name} runs in every attempt, so a choice by ${path} would not last`;
  }
  return undefined;
}

function usesBeforeSelection(plan: FrozenPlan): HoldoutProblem[] {
  return plan.stages
    .filter(({ select }) => select)
    .flatMap(({ name: select }) => {
      const after = stagesAfter(plan.stages, select);
      return plan.stages.flatMap((stage) =>
        (after.has(stage.name) ? [] : stageHoldouts(plan, stage)).map((holdout): HoldoutProblem => {
          const message = `stage ${stage.name} names the holdout ${holdout} before the selection ${select} is sealed; only a stage that needs ${select} may`;
          return { of: 'use', about: stage.name, holdout, message };
        }),
      );
    });
}

function holdoutLeaks(plan: FrozenPlan, folder: string, holdout: string): HoldoutProblem[] {
  const identity = pathIdentity(holdout, folder);
  // A filter leaves out the holdouts inside its folder.
  const inputs = plan.inputs.filter(
    (path) =>
      path !== holdout && (filterOf(plan, path) ? contains : overlap)(identity, pathIdentity(path, folder)),
  );
  const services = plan.services.filter(({ run, env }) =>
    [run, Object.values(env)].some((text) => mentions(text, holdout)),
  );
  return [
    ...inputs.map((about): HoldoutProblem => {
      const message = `the input ${about} overlaps the holdout ${holdout}; move the holdout out of it, or list the other files one by one`;
      return { of: 'input', about, message };
    }),
    ...services.map(({ name: about }): HoldoutProblem => {
      const message = `service ${about} names the holdout ${holdout}; only a stage after the selection may`;
      return { of: 'service', about, message };
    }),
  ];
}

export function holdoutProblems(plan: FrozenPlan, folder: string): HoldoutProblem[] {
  const selects = plan.stages.flatMap((stage): HoldoutProblem[] => {
    const message = selectProblem(stage, plan);
    return message === undefined ? [] : [{ of: 'select', about: stage.name, message }];
  });
  const own = (plan.holdouts ?? []).flatMap((about): HoldoutProblem[] => {
    if (!plan.inputs.includes(about))
      return [{ of: 'holdout', about, message: `the holdout ${about} is not among the frozen inputs` }];
    if (plan.stages.some(({ select }) => select)) return holdoutLeaks(plan, folder, about);
    const message = `${about} is held out until a selection is sealed, and the plan has none; add a \`select\` stage`;
    return [{ of: 'holdout', about, message }];
  });
  return [...selects, ...own, ...usesBeforeSelection(plan)];
}
