import type { Lineage, Sighting, Step } from '../audit/lineage.js';
import { doubtCause } from '../projections/run/doubt.js';
import { joinLines } from './format.js';
import { table } from './screen.js';
import { commandText, keptWorkLines } from './selection.js';

const ROLES: Readonly<Record<Sighting['as'], string>> = {
  output: 'the sealed output',
  'doubtful output': 'the unsealed output',
  checkpoint: 'the checkpoint file',
  input: 'the frozen input',
  report: 'the report',
};

function stageLines(step: Step, all: ReadonlyMap<number, Step>): string[] {
  const nameOf = (seq: number): string => all.get(seq)?.stage ?? `event ${seq}`;
  const { command, needs, outputs, kept, doubt } = step;
  return [
    `stage ${step.stage} of run ${step.run_name} (${step.run}), event ${step.seq}, ${new Date(step.at).toISOString()}`,
    ...table(
      [
        step.chose === null ? ['ran', commandText(command)] : ['chose', step.chose],
        ...(needs.length > 0 ? [['after', needs.map(nameOf).join(', ')]] : []),
        ...outputs.map(({ path, digest }) => ['made', `${path}  ${digest}`]),
      ],
      '  ',
    ),
    ...kept.flatMap((part) =>
      keptWorkLines(part).map((line, index) => `${index > 0 ? '    ' : '  '}${line}`),
    ),
    ...(doubt
      ? [
          `  ${doubt.accepted ? 'accepted by an amendment' : 'in doubt'}: ${doubtCause(doubt.paths, doubt.reason, 'it')}, so ${doubt.paths.length > 0 ? 'it may not come from the frozen inputs' : 'its outputs may be incomplete'}`,
        ]
      : []),
  ];
}

export function lineageView(path: string, { sightings, steps }: Lineage): string {
  const all = new Map(steps.map((step) => [step.seq, step]));
  const inputs = steps.flatMap((step) =>
    step.inputs.map(({ path: input, digest, made_by }) => {
      const maker = all.get(made_by ?? 0);
      return `  ${step.run_name}: ${input}  ${digest}${maker ? `  (made by stage ${maker.stage} of run ${maker.run_name})` : ''}`;
    }),
  );
  return joinLines([
    ...sightings.map(
      (seen) =>
        `${path} is ${ROLES[seen.as]} ${seen.path} of run ${seen.run_name} (${seen.run}), event ${seen.seq}.`,
    ),
    ...steps.flatMap((step) => ['', ...stageLines(step, all)]),
    ...(inputs.length > 0 ? ['', 'from the frozen inputs', ...new Set(inputs)] : []),
  ]);
}
