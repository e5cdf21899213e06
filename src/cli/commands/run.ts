import { existsSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import { Option, type Command } from 'commander';
import { withReader } from '../../client/ledger-reader.js';
import { TritiumError } from '../../errors.js';
import type { Submission } from '../../events/frozen-plan.js';
import { readAnchor } from '../../ledger/anchors.js';
import { ownFolderName, type PlanOptions } from '../../plan/load.js';
import { ownFolderPath } from '../../plan/own-folder.js';
import { pathIdentity, statIfPresent } from '../../platform/files/paths.js';
import { folderAnchorPath } from '../../platform/run-folder.js';
import { formatSeconds, printable } from '../../views/format.js';
import { withoutText } from '../../views/phrases.js';
import { firstGiven, lineOptions, termOptions, type LineFlags } from '../one-line/flags.js';
import { isPlanFile, missingDashes, refuseStream, USAGE } from '../one-line/mistakes.js';
import { driveLine, runByName, runLine } from '../one-line/run-line.js';
import { driveRun, type DriveOptions } from '../shared/drive-run.js';
import { acceptEnvironmentOption, printResult, setOption, wholeNumber, type JsonFlag } from '../shared/io.js';
import { readPlan } from './check.js';

interface Flags extends DriveOptions, LineFlags, JsonFlag, Pick<PlanOptions, 'as' | 'set'> {}

/** The folder in which a plan file's run works. */
function runFolder(path: string, name: string | undefined): string {
  return name === undefined ? pathIdentity(dirname(path)) : ownFolderPath(dirname(path), name);
}

/** The plan as its run froze it, since the plan file may have changed too, or be gone. */
function frozenSubmission(path: string, name: string | undefined): Promise<Submission> {
  const [folder, key] = [runFolder(path, name), basename(path)];
  return withReader((reader) => {
    const anchored = readAnchor(folderAnchorPath({ folder, key }))?.anchor.runs[0]?.run;
    const run =
      reader.newestIn([['id', anchored ?? '']]) ??
      reader.newestIn([['folder', folder]], (each) => basename(each.source) === key);
    if (run) return { ...reader.submissionOf(run.id), folder };
    // Its name, id or own folder serves as well as its plan file.
    const named = [
      ['name', path],
      ['id', path],
      ['folder', pathIdentity(path)],
    ] as const;
    if (name === undefined && reader.newestIn(named, ({ recipe }) => recipe === null))
      return reader.submissionOf(path);
    throw new TritiumError(
      'input',
      `${path} has no run in ${folder} to resume; leave out --frozen to start one, or see \`tritium status\``,
    );
  });
}

/** Puts `--set` into a stored plan's record of it, so that the daemon refuses values that are not the run's own. */
function claimingValues(stored: Submission, set: Flags['set']): Submission {
  if (!set) return stored;
  const { plan } = stored;
  const claimed = { parameters: { ...plan.parameters, ...set }, overridden: Object.keys(set).sort() };
  return { ...stored, plan: { ...plan, ...claimed } };
}

async function runPlan(path: string, flags: Flags): Promise<void> {
  const { set, fresh, frozen } = flags;
  const as = ownFolderName(path, flags);
  // Once a run has begun, a missing input counts as altered, and the daemon reports it with its frozen digest.
  const begun = !fresh && existsSync(folderAnchorPath({ folder: runFolder(path, as), key: basename(path) }));
  const submission = frozen
    ? claimingValues(await frozenSubmission(path, as), set)
    : readPlan(path, { inputsMayBeMissing: begun, as, set });
  if (submission.plan.one_line) return driveLine(submission, flags);
  const status = await driveRun(submission, flags);
  printResult(flags, status, () =>
    flags.detach
      ? status.id
      : `${status.name} completed${withoutText(status)}, having spent ${formatSeconds(status.budget.spent_seconds)}`,
  );
}

/** The arguments after `run`. commander drops the `--` that tells a command from a plan. */
function typedArguments({ parent }: Command): string[] {
  const { rawArgs = [] } = parent as { rawArgs?: string[] };
  return rawArgs.slice(rawArgs.indexOf('run', 2) + 1);
}

async function run(flags: Flags, command: Command): Promise<void> {
  const refusal = (message: string): TritiumError => new TritiumError('input', message);
  const [typed, words] = [typedArguments(command), command.args];
  const [first, second] = words;
  if (first === undefined) throw refusal(USAGE);
  const afterDashes = typed.includes('--') ? typed.length - typed.indexOf('--') - 1 : 0;
  const named = { ...flags, name: flags.name ?? flags.as };
  if (afterDashes === words.length && (second !== undefined || !isPlanFile(first))) {
    if (flags.set)
      throw refusal("--set goes with a plan's `params`; give a command its values as its own arguments");
    return runLine(words, named);
  }

  refuseStream(first);
  const lineFlag = firstGiven(lineOptions().slice(1), flags);
  const isFile = statIfPresent(first)?.isFile() === true;
  const mayBeName = second === undefined && !isFile && lineFlag === undefined && !flags.set;
  if (mayBeName && (await runByName(first, named))) return;
  const mistake = missingDashes(first, typed);
  if (mistake !== undefined) throw refusal(mistake);
  if (second !== undefined) throw refusal(`nothing can follow the plan ${first}; ${USAGE}`);
  const flag = firstGiven([...lineOptions(), ...termOptions()], flags);
  if (flag !== undefined && (isFile || flag === lineFlag))
    throw refusal(
      `${flag} goes with a command after \`--\`; for a plan, ${flag === '--name' ? 'use --as' : 'write that in its file'}`,
    );
  return runPlan(first, flags);
}

export const examples = [
  'run --budget 1h -- python train.py --lr 1e-3  # no plan needed',
  'run plan.yaml  # Ctrl-C pauses; repeat it to resume',
  'run plan.yaml --detach',
  'run plan.yaml --as lr3  # on copies of its sources, in runs/lr3/',
  'run plan.yaml --set lr=3e-4  # a variant, in runs/lr-3e-4/',
  'run plan.yaml --frozen  # resume, and leave your edits aside',
  'run plan.yaml --fresh  # a new run, with a new budget',
];

export function define(command: Command): void {
  command
    .usage('[options] <plan>\n       tritium run [options] -- <command...>')
    .argument('[plan]', "a YAML or JSON file, or a one-line run's name")
    .argument('[command...]', 'after `--`: a program and its arguments, which pass untouched')
    .option('--detach', "print the run's id and leave it running in the background")
    .option('--as <name>', 'work in runs/NAME/ beside the plan, on copies of the sources')
    .addOption(setOption())
    .addOption(
      new Option('--frozen', 'resume on the stored plan and sources, although yours have changed').conflicts(
        'fresh',
      ),
    )
    .option('--fresh', 'start again in the same folder; the old run stays in the ledger')
    .addOption(acceptEnvironmentOption())
    .option('--rewind <step>', 'discard the checkpoints of later steps first', wholeNumber)
    .option('--budget-carry <file>', "start from a predecessor's spend and deadline (see `tritium carry`)")
    .option('--carry-key <key>', 'the verifier key that must have signed that carry')
    .action((_plan, _command, flags: Flags) => run(flags, command));
  command.optionsGroup('With a command:');
  for (const option of [...lineOptions(), ...termOptions()]) command.addOption(option);
  command.optionsGroup('Options:');
  // Without `--`, a script's own flag is an unknown one of ours.
  command.configureOutput({
    outputError: (text, write) => {
      const mistake =
        text.includes('unknown option') && missingDashes(command.args[0], typedArguments(command));
      write(mistake ? `tritium: ${printable(mistake)}\n` : text);
    },
  });
}
