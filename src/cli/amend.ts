import { Client } from '../client/client.js';
import { withReader } from '../client/ledger-reader.js';
import { TritiumError } from '../events/errors.js';
import type { Submission } from '../events/frozen-plan.js';
import { planSubmission } from '../plan/load.js';
import { joinUntidied } from '../platform/paths.js';
import type { RunStatus } from '../projections/status.js';
import { startWords } from '../views/next-steps.js';
import { printResult, type JsonFlag } from './output.js';
import { RECIPE_LOADERS } from './submissions.js';
import { wordingFor } from './wording.js';

async function presentSubmission({ folder, source, recipe }: RunStatus): Promise<Submission> {
  const path = joinUntidied(folder, source);
  if (recipe === null) return planSubmission(path);
  const load = RECIPE_LOADERS[recipe];
  if (!load)
    throw new TritiumError('input', `a run of the ${recipe} recipe cannot be amended; prepare a new one`);
  return load(path);
}

export async function amend(run: string, flags: JsonFlag & { readonly reason: string }): Promise<void> {
  const before = await withReader((reader) => reader.statusOf(run));
  const result = await new Client().amend(before.id, await presentSubmission(before), flags.reason);
  const { status, changes } = result;
  const reset = result.reset.filter((name) => status.stages.some((stage) => stage.name === name));
  const resume = await withReader((reader) => startWords(status, wordingFor(reader, status)));
  printResult(flags, result, () =>
    [
      `run ${status.name} (${status.id}) was amended:`,
      ...changes.map((change) => `  ${change}`),
      reset.length > 0 ? `These stages start again: ${reset.join(', ')}` : 'No stage has to start again.',
      ...(status.state === 'completed' ? [] : [`To go on: tritium ${resume}`]),
    ].join('\n'),
  );
}
