/** What `audit why` prints. */
import type { Step } from '../../audit/ancestry/ancestry.js';
import type { Lineage, Occurrence } from '../../audit/lineage.js';
import { doubtCause } from '../../projections/run/doubt.js';
import { changeText, environmentText } from '../environment.js';
import { joinLines } from '../format.js';
import { commandText, indentedKeptWork, whereaboutsText } from '../phrases.js';
import { table } from '../screen.js';

const ROLES: Readonly<Record<Occurrence['as'], string>> = {
  output: 'the sealed output',
  'doubtful output': 'the unsealed output',
  checkpoint: 'the checkpoint file',
  input: 'the frozen input',
  report: 'the report',
};

function stageLines(step: Step, all: ReadonlyMap<number, Step>): string[] {
  const nameOf = (seq: number): string => all.get(seq)?.stage ?? `event ${seq}`;
  const { command, needs, outputs, kept, doubt, environment } = step;
  const original = all.get(step.reused ?? 0);
  const action = step.chose === null ? ['ran', commandText(command)] : ['chose', step.chose];
  return [
    `stage ${step.stage} of run ${step.run_name} (${step.run}), event ${step.seq}, ${new Date(step.at).toISOString()}`,
    ...table(
      [
        original
          ? ['reused', `stage ${original.stage} of run ${original.run_name}, event ${original.seq}`]
          : action,
        ...(needs.length > 0 ? [['after', needs.map(nameOf).join(', ')]] : []),
        ...(environment ? [['in', environmentText(environment)]] : []),
        ...outputs.map(({ path, digest }) => [original ? 'copied' : 'made', `${path}  ${digest}`]),
      ],
      '  ',
    ),
    ...(environment?.changes ?? []).map((change) => `  ${changeText(change)}`),
    ...kept.flatMap(indentedKeptWork),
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
    step.inputs.map(({ path: input, digest, made_by, partly_made_by = [] }) => {
      const makers = [made_by ?? 0, ...partly_made_by].flatMap((seq) => all.get(seq) ?? []);
      const names = makers.map(({ stage, run_name }) => `stage ${stage} of run ${run_name}`).join(', ');
      const note = names === '' ? '' : `  (${made_by === null ? 'partly ' : ''}made by ${names})`;
      return `  ${step.run_name}: ${input}  ${digest}${note}`;
    }),
  );
  return joinLines([
    ...sightings.flatMap(({ displaced, ...seen }) => [
      `${path} is ${ROLES[seen.as]} ${seen.path} of run ${seen.run_name} (${seen.run}), event ${seen.seq}.`,
      !!displaced &&
        `  A later run took that run's place. Its ${displaced.path} ${whereaboutsText(displaced)}.`,
    ]),
    ...steps.flatMap((step) => ['', ...stageLines(step, all)]),
    ...(inputs.length > 0 ? ['', 'from the frozen inputs', ...new Set(inputs)] : []),
  ]);
}
