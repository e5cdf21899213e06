/** What the key `one_line` adds to a frozen plan. */
import { TritiumError } from '../../errors.js';
import type { FrozenPlan } from '../../events/frozen-plan.js';
import { isInsideFolder } from '../../projections/run/rules.js';
import type { Compilation } from '../freeze.js';
import { problemAt, type Problem } from '../problems.js';
import { tidyPath } from '../unroll.js';
import { parametersOf } from './arguments.js';

const FLAGS: Readonly<Record<string, string>> = { inputs: 'input', outputs: 'output', secrets: 'secret' };

/** Words the problems of a generated plan by the flags that it was made from. */
export function flagRefusal(problems: readonly Problem[]): TritiumError {
  const lines = problems.map(({ place, message }) => {
    const key = String(place[place[0] === 'stages' ? 2 : 0]);
    return `${key === 'run' ? 'the command' : `--${FLAGS[key] ?? key}`}: ${message}`;
  });
  return new TritiumError('input', lines.join('\n'));
}

export function withOneLine({ written, plan }: Compilation): FrozenPlan {
  if (!written.one_line) return plan;
  const [stage, other] = plan.stages;
  if (
    !stage ||
    other ||
    stage.select ||
    stage.reuse ||
    stage.every_attempt ||
    (stage.slurm ?? stage.executor)
  )
    throw problemAt(
      ['one_line'],
      'goes with a single plain stage on this machine; remove it, and give each stage its `outputs`',
    );
  const results = written.one_line.results.map(tidyPath);
  const item = results.findIndex((path) => !isInsideFolder(path));
  if (item >= 0) throw problemAt(['one_line', 'results', item], 'must be a plain path inside the project');
  const words = typeof stage.run === 'string' ? [] : stage.run.map((word) => word.replaceAll('{{{{', '{{'));
  const parameters = { ...parametersOf(words), ...plan.parameters };
  return {
    ...plan,
    one_line: { results },
    ...(Object.keys(parameters).length > 0 && { parameters }),
    stages: [stage.outputs.length > 0 ? stage : { ...stage, collects: true }],
  };
}
