import { Client } from '../client/client.js';
import { withReader } from '../client/ledger-reader.js';
import { TritiumError } from '../events/errors.js';
import type { Submission } from '../events/frozen-plan.js';
import { planSubmission } from '../plan/load.js';
import { joinUntidied } from '../platform/paths.js';
import type { RunStatus } from '../projections/status.js';
import { counted, formatSeconds } from '../views/format.js';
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

interface Flags extends JsonFlag {
  readonly reason?: string;
  readonly dryRun?: boolean;
}

function costLine({ stages }: RunStatus, reset: readonly string[], verb: string): string {
  const voided = stages.filter(({ name }) => reset.includes(name));
  const seconds = voided.reduce((sum, stage) => sum + stage.seconds, 0);
  return `These stages ${verb}: ${reset.join(', ')}${seconds >= 1 ? ` (they ran for ${formatSeconds(seconds)}, which stays spent)` : ''}`;
}

async function preview(before: RunStatus, flags: Flags): Promise<void> {
  const result = await new Client().previewAmendment(before.id, await presentSubmission(before));
  const { status, changes, reset } = result;
  const hasSealed = status.stages.some(({ name, state }) => state === 'sealed' && reset.includes(name));
  printResult(flags, result, () =>
    [
      `an amendment of run ${status.name} (${status.id}) would record:`,
      ...changes.map((change) => `  ${change}`),
      reset.length > 0 ? costLine(status, reset, 'would start again') : 'It would void no work.',
      ...(hasSealed ? ['That cannot be undone. To keep their work, put the change back.'] : []),
    ].join('\n'),
  );
}

export async function amend(run: string, flags: Flags): Promise<void> {
  const { reason, dryRun } = flags;
  if (reason === undefined && !dryRun)
    throw new TritiumError('input', 'say why with --reason TEXT, or see what it would void with --dry-run');
  const before = await withReader((reader) => reader.statusOf(run));
  if (dryRun || reason === undefined) return preview(before, flags);
  const result = await new Client().amend(before.id, await presentSubmission(before), reason);
  const { status, changes } = result;
  const reset = result.reset.filter((name) => status.stages.some((stage) => stage.name === name));
  const pending = status.stages.filter(({ state }) => state !== 'sealed').length;
  const resume = await withReader((reader) => startWords(status, wordingFor(reader, status)));
  printResult(flags, result, () =>
    [
      `run ${status.name} (${status.id}) was amended:`,
      ...changes.map((change) => `  ${change}`),
      reset.length > 0
        ? costLine(before, reset, 'start again')
        : `This voids no work, and leaves ${counted(pending, 'stage')} to run.`,
      ...(status.state === 'completed' ? [] : [`To go on: tritium ${resume}`]),
    ].join('\n'),
  );
}
