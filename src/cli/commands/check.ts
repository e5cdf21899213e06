import type { Command } from 'commander';
import { TritiumError } from '../../errors.js';
import { canonicalJson } from '../../events/canonical.js';
import type { Submission } from '../../events/frozen-plan.js';
import { shellWord } from '../../formats/shell.js';
import { refuseCredentials } from '../../plan/credentials.js';
import { planSubmission, type PlanOptions } from '../../plan/load.js';
import { readSettings } from '../../platform/files/text.js';
import { digestOf } from '../../proofs/chain.js';
import { RECIPES } from '../../recipes/index.js';
import { counted, formatSeconds } from '../../views/format.js';
import { table } from '../../views/screen.js';
import { printResult, setOption, type JsonFlag } from '../shared/io.js';

/** Reads a plan file, or points to the right command if the file belongs to a recipe. */
export function readPlan(path: string, options?: PlanOptions): Submission {
  const text = readSettings(path, 'plan');
  const [refusal] = RECIPES.flatMap((recipe) => recipe.refuseAsPlan?.(path, text) ?? []);
  if (refusal !== undefined) throw new TritiumError('input', refusal);
  return planSubmission(path, options);
}

function check(path: string, flags: JsonFlag & Pick<PlanOptions, 'set'>): void {
  const submission = readPlan(path, { set: flags.set });
  refuseCredentials({ ...submission, source: path }, { variables: process.env });
  const { plan, folder } = submission;
  const { wall_ms, deadline } = plan.budget;
  const facts = [
    counted(plan.stages.length, 'stage'),
    counted(plan.inputs.length, 'input'),
    ...Object.entries(plan.parameters ?? {}).map(([name, value]) => `${name}=${shellWord(value)}`),
    wall_ms === null ? 'no budget' : `a budget of ${formatSeconds(wall_ms / 1000)}`,
    ...(deadline === null ? [] : [`until ${new Date(deadline).toISOString()}`]),
  ];
  const rows = plan.stages.map(({ name, needs }) => [
    name,
    needs.length > 0 ? `after ${needs.join(', ')}` : '',
  ]);
  printResult(flags, { ok: true, folder, digest: digestOf(canonicalJson(plan)), plan }, () => [
    `${path} is a valid plan: ${facts.join(', ')}`,
    ...table(rows, '  '),
  ]);
}

export const examples = ['check plan.yaml', 'check plan.yaml --set lr=3e-4'];

export function define(command: Command): void {
  command.argument('<plan>', 'a YAML or JSON file').addOption(setOption()).action(check);
}
