import { basename, dirname } from 'node:path';
import type { Command } from 'commander';
import { Client } from '../../client/client.js';
import { findStatus, withReader } from '../../client/ledger-reader.js';
import { TritiumError } from '../../errors.js';
import type { Submission } from '../../events/frozen-plan.js';
import { shellWord } from '../../formats/shell.js';
import { planSubmission } from '../../plan/load.js';
import { withTerms } from '../../plan/one-line/text.js';
import { overridesOf } from '../../plan/variants/overrides.js';
import { entryExists, joinUnnormalised } from '../../platform/files/paths.js';
import { policyOf } from '../../projections/run/policy.js';
import type { RunStatus } from '../../projections/status.js';
import type { Results } from '../../protocol/requests.js';
import { findRecipe } from '../../recipes/index.js';
import { counted, formatSeconds, joinLines } from '../../views/format.js';
import { budgetOption } from '../one-line/flags.js';
import { resumeLine } from '../shared/command-context.js';
import { confirm } from '../shared/confirm.js';
import { printResult, reasonText, repeated, RUN, type JsonFlag } from '../shared/io.js';

/** A one-line run has no plan file, unless it was started from the one in a checkout. */
function oneLineText(stored: Submission, path: string): string {
  const inFile = entryExists(path) ? planSubmission(path, { inputsMayBeMissing: true }) : undefined;
  return (inFile?.folder === stored.folder ? inFile : stored).source_text;
}

async function currentSubmission(
  { id, folder, source, recipe }: RunStatus,
  { frozen, budget }: Flags,
): Promise<Submission> {
  const path = joinUnnormalised(folder, source);
  const stored = await withReader((reader) => reader.submissionOf(id));
  if (stored.plan.one_line) {
    const text = withTerms(oneLineText(stored, path), { budget });
    return planSubmission(path, { text, as: basename(folder), inputsMayBeMissing: frozen });
  }
  if (budget !== undefined)
    throw new TritiumError(
      'input',
      `--budget goes with a one-line run; change \`budget\` in ${path}, and amend without it`,
    );
  // Only a run with a folder of its own has its plan in another.
  if (recipe === null)
    return planSubmission(path, {
      inputsMayBeMissing: frozen,
      as: dirname(source) === '.' ? undefined : basename(folder),
      set: overridesOf(stored.plan),
    });
  const submission = await findRecipe(recipe)?.amendedSubmission?.(path);
  if (!submission)
    throw new TritiumError('input', `a run of the ${recipe} recipe cannot be amended; prepare a new one`);
  return submission;
}

interface Flags extends JsonFlag {
  readonly reason?: string;
  readonly budget?: string;
  readonly keep?: string[];
  readonly frozen?: boolean;
  readonly dryRun?: boolean;
  readonly yes?: boolean;
}

function costLine({ stages }: RunStatus, reset: readonly string[], outcome: string): string {
  const voided = stages.filter(({ name }) => reset.includes(name));
  const seconds = voided.reduce((sum, stage) => sum + stage.seconds, 0);
  return `These stages ${outcome}: ${reset.join(', ')}${seconds >= 1 ? ` (they ran for ${formatSeconds(seconds)}, which stays spent)` : ''}`;
}

function listLine(what: string, stages: readonly string[]): string | false {
  return stages.length > 0 && `These stages ${what}: ${stages.join(', ')}`;
}

function previewText(preview: Results['preview-amendment']): string {
  const { status, changes, reset, kept, restored, losing } = preview;
  const again = reset.filter((name) => !restored.includes(name));
  const lost = losing.filter((name) => again.includes(name));
  const replaced = losing.filter((name) => !again.includes(name));
  const keep = policyOf(status).keepsWorkAcrossChanges ? `add --keep ${shellWord(lost[0] ?? '')}, or ` : '';
  return joinLines([
    `an amendment of run ${status.name} (${status.id}) would record:`,
    ...changes.map((change) => `  ${change}`),
    listLine('would keep their work', kept),
    listLine('would get back the work that an earlier amendment voided', restored),
    again.length > 0 && costLine(status, again, 'would start again'),
    reset.length === 0 && 'It would void no work.',
    replaced.length > 0 && `The newer work of ${replaced.join(', ')} would move to recovery/.`,
    lost.length > 0 &&
      `That voids the seals or checkpoints of ${lost.join(', ')}. To keep them, ${keep}put the change back.`,
  ]);
}

async function amend(run: string, flags: Flags): Promise<void> {
  const { reason, dryRun, keep, frozen } = flags;
  if (reason === undefined && !dryRun)
    throw new TritiumError('input', 'say why with --reason TEXT, or see what it would void with --dry-run');
  const before = await findStatus(run);
  const [client, submission] = [new Client(), await currentSubmission(before, flags)];
  const preview = () => client.previewAmendment(before.id, submission, { keep, frozen });
  if (dryRun || reason === undefined) {
    const result = await preview();
    return printResult(flags, result, () => previewText(result));
  }
  if (process.stdin.isTTY && process.stderr.isTTY && !flags.yes) {
    const result = await preview();
    if (result.status.state === 'running' || result.status.state === 'queued')
      throw new TritiumError(
        'held',
        `run ${before.id} is running; run \`tritium pause ${before.id}\` before amending it`,
      );
    if (result.losing.length > 0) await confirm(`${previewText(result)}\nAmend it?`, 'nothing was amended');
  }
  const result = await client.amend(before.id, submission, reason, { keep, frozen });
  const { status, changes, kept, restored } = result;
  const reset = result.reset.filter(
    (name) => !restored.includes(name) && status.stages.some((stage) => stage.name === name),
  );
  const pending = status.stages.filter(({ state, passed_over }) => state !== 'sealed' && !passed_over).length;
  const resume = await resumeLine(status);
  // Would amending without --keep restore finished work? If there is none, the daemon refuses this preview.
  const withoutKeep =
    kept.length > 0
      ? await client.previewAmendment(before.id, submission, { frozen }).catch(() => undefined)
      : undefined;
  const voidsNothing = result.reset.some((name) => restored.includes(name)) ? '' : ' voids no work, and';
  const recoverable = withoutKeep?.restored ?? [];
  printResult(flags, result, () =>
    joinLines([
      `run ${status.name} (${status.id}) was amended:`,
      ...changes.map((change) => `  ${change}`),
      listLine('keep their work', kept),
      listLine('get back the work that an earlier amendment voided', restored),
      reset.length > 0
        ? costLine(before, reset, 'start again')
        : `This${voidsNothing} leaves ${counted(pending, 'stage')} to run.`,
      recoverable.length > 0 &&
        `Finished work of ${recoverable.join(', ')} for this plan and these inputs is in recovery/. To have that instead, amend again without --keep.`,
      status.state !== 'completed' && resume,
    ]),
  );
}

export const examples = [
  'amend tune --dry-run  # what would it cost?',
  "amend tune --reason 'fix the tokeniser'  # then run it again",
  "amend tune --frozen --reason 'more time'  # the plan alone",
  "amend tune --keep train --reason 'a typo after the last step'",
];

export function define(command: Command): void {
  command
    .argument('<run>', RUN)
    .option('--reason <text>', 'why you are amending it; required unless --dry-run', reasonText)
    .option(
      '--keep <stage>',
      "keep this stage's seal or checkpoints, even if in doubt; may be repeated",
      repeated,
    )
    .option('--frozen', 'amend only the plan, and keep the stored sources although yours have changed')
    .addOption(budgetOption('a new budget for a one-line run, which has no plan file to edit'))
    .option('--dry-run', 'only show what has changed, and which work that would void')
    .option('--yes', 'do not ask for confirmation before voiding seals or checkpoints')
    .action(amend);
}
