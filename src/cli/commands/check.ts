import type { Command } from 'commander';
import { canonicalJson } from '../../events/canonical.js';
import { refuseCredentials } from '../../plan/credentials.js';
import { digestOf } from '../../proofs/chain.js';
import { counted, formatSeconds, table } from '../../views/format.js';
import { printResult, type JsonFlag } from '../shared/output.js';
import { readPlan } from '../shared/schemas.js';

function check(path: string, flags: JsonFlag): void {
  const submission = readPlan(path);
  refuseCredentials({ ...submission, source: path }, { variables: process.env });
  const { plan, folder } = submission;
  const { wall_ms, deadline } = plan.budget;
  const facts = [
    counted(plan.stages.length, 'stage'),
    counted(plan.inputs.length, 'input'),
    wall_ms === null ? 'no budget' : `a budget of ${formatSeconds(wall_ms / 1000)}`,
    ...(deadline === null ? [] : [`until ${new Date(deadline).toISOString()}`]),
  ];
  const rows = plan.stages.map(({ name, needs }) => [
    name,
    needs.length > 0 ? `after ${needs.join(', ')}` : '',
  ]);
  printResult(flags, { ok: true, folder, digest: digestOf(canonicalJson(plan)), plan }, () =>
    [`${path} is a valid plan: ${facts.join(', ')}`, ...table(rows, '  ')].join('\n'),
  );
}

export const examples = ['check plan.yaml'];

export function define(command: Command): void {
  command.argument('<plan>', 'a YAML or JSON file').action(check);
}
