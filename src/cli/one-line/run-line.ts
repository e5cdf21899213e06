/** Starts or resumes a one-line run, shows its output, and says where its files are. */
import { fstatSync, readlinkSync } from 'node:fs';
import { basename, isAbsolute, relative } from 'node:path';
import { isDeepStrictEqual as same } from 'node:util';
import { Client } from '../../client/client.js';
import { withReader } from '../../client/ledger-reader.js';
import { TritiumError } from '../../errors.js';
import type { Submission } from '../../events/frozen-plan.js';
import { surveyProject, type Project } from '../../plan/one-line/project.js';
import { oneLineSubmission, planText, withTerms, type Line } from '../../plan/one-line/text.js';
import { ownFolderPath } from '../../plan/own-folder.js';
import { tidyPath } from '../../plan/unroll.js';
import { contains, entryExists, pathIdentity } from '../../platform/files/paths.js';
import { isFolder, RUNS_FOLDER, workingTree } from '../../platform/run-folder.js';
import { namesText } from '../../projections/history/enforcement.js';
import type { RunStatus } from '../../projections/status.js';
import { formatSeconds, printable } from '../../views/format.js';
import { shortPathArgument } from '../shared/command-context.js';
import { driveRun, RunStopped, type DriveOptions } from '../shared/drive-run.js';
import { printResult, type JsonFlag } from '../shared/io.js';
import { chooseRun } from './choose-run.js';
import type { LineFlags } from './flags.js';
import { checkProgram, refuseCredentials } from './mistakes.js';

const MAX_OUTPUTS_NAMED = 8;

type Flags = LineFlags & DriveOptions & JsonFlag;

function outcomeText({ name, folder, budget, stages }: RunStatus): string {
  const paths = stages
    .flatMap(({ outputs }) => outputs)
    .map(({ path }) => (isFolder(`${folder}/${path}`) ? `${path}/` : path));
  const named = namesText(paths, MAX_OUTPUTS_NAMED);
  const where = `${shortPathArgument(folder)}/`;
  const outputs =
    paths.length > 0 ? `its outputs are in ${where}: ${named}` : `it created no files in ${where}`;
  return `${name} completed, having spent ${formatSeconds(budget.spent_seconds)}; ${outputs}`;
}

/** Standard output is the script's alone, unless it is to hold JSON or the run's id. */
export async function driveLine(
  submission: Submission,
  flags: Flags,
  notices: readonly string[] = [],
): Promise<void> {
  const opening = [`it works in ${shortPathArgument(submission.folder)}/`, ...notices];
  const logStream = flags.json || flags.detach ? process.stderr : process.stdout;
  const status = await driveRun(submission, { ...flags, logStream, opening });
  if (status.state === 'completed') process.stderr.write(`${printable(outcomeText(status))}\n`);
  if (flags.json || flags.detach) printResult(flags, status, () => status.id);
}

/** Resumes a run in `folder`. A new budget or other terms are recorded as an amendment, which voids no work. */
async function resume(
  run: RunStatus,
  folder: string,
  flags: Flags,
  notices: readonly string[] = [],
): Promise<void> {
  const stored = { ...(await withReader((reader) => reader.submissionOf(run.id))), folder };
  const text = withTerms(stored.source_text, flags);
  const isOver = run.state === 'completed' || run.closed !== null;
  if (text === stored.source_text || (isOver && !flags.fresh)) return driveLine(stored, flags, notices);
  const submission = oneLineSubmission(workingTree(stored, stored.plan), basename(folder), text, true);
  if (flags.fresh || same(stored.plan, submission.plan)) return driveLine(submission, flags, notices);
  if (run.state === 'running' || run.state === 'queued')
    throw new TritiumError(
      'held',
      `run ${run.name} is under way with another budget or other limits; leave those flags out to follow it, or run \`tritium pause ${run.id}\` and repeat the command`,
    );
  const { changes } = await new Client().amend(run.id, submission, 'the command line gave new terms', {
    frozen: true,
  });
  return driveLine(submission, flags, [
    ...notices,
    `it was amended, and keeps its work: ${changes.join(', ')}`,
  ]);
}

function projectNotices({ results, tooLarge }: Project): string[] {
  const listed = (paths: readonly string[]): string => paths.map((path) => `${path}/`).join(', ');
  const hidden = results.filter((path) => path !== RUNS_FOLDER && isFolder(path));
  return [
    ...(hidden.length > 0
      ? [`it starts without the earlier results in ${listed(hidden)}; to read some, add --input PATH`]
      : []),
    ...(tooLarge.length > 0
      ? [`it reads ${listed(tooLarge)} unfrozen, as too large; if its code is there, add --input PATH`]
      : []),
  ];
}

/** The files in the project to which the shell sends this command's output. They are no sources. */
function redirectedOutput(project: string): string[] {
  return [1, 2].flatMap((fd) => {
    const path = fstatSync(fd).isFile() ? readlinkSync(`/proc/self/fd/${fd}`) : '';
    return contains(project, path) ? relative(project, path) : [];
  });
}

function lineOf(project: string, command: readonly string[], flags: LineFlags): Line {
  const tidy = (paths: readonly string[] = []): string[] => {
    const inProject = paths.map((path) =>
      isAbsolute(path) && contains(project, path) ? relative(project, path) : path,
    );
    return [...new Set(inProject.map(tidyPath))].sort();
  };
  if ([flags.input, flags.output, flags.keep].some((paths) => paths?.includes('')))
    throw new TritiumError('input', 'an --input, --output or --keep is empty; give a path');
  const outputs = tidy(flags.output).filter((path) => path !== '.');
  return { command, inputs: tidy(flags.input), outputs, keep: tidy(flags.keep), gpus: flags.gpus };
}

/** Returns the cause, if the daemon refused to resume a run since an input has changed. Only it compares the large ones. */
function changedInput(error: unknown): string | undefined {
  if (!(error instanceof TritiumError) || error instanceof RunStopped || error.kind !== 'altered')
    return undefined;
  return /^the input .+?(?= \()/.exec(error.message)?.[0];
}

export async function runLine(command: readonly string[], flags: Flags): Promise<void> {
  refuseCredentials(command, flags.secret);
  const project = pathIdentity('.');
  const line = lineOf(project, command, flags);
  for (const outdated = new Map<string, string>(); ;) {
    const choice = await withReader((reader) => chooseRun(reader, project, line, flags, outdated));
    const { name, run, notice, frozen = flags.frozen } = choice;
    const notices = notice === undefined ? [] : [notice];
    if (!run) return start(project, name, line, flags, notices);
    try {
      return await resume(run, ownFolderPath(project, name), { ...flags, frozen }, notices);
    } catch (error) {
      const cause = changedInput(error);
      if (cause === undefined || flags.frozen) throw error;
      outdated.set(run.id, cause);
    }
  }
}

function start(
  project: string,
  name: string,
  line: Line,
  flags: Flags,
  notices: readonly string[],
): Promise<void> {
  checkProgram(line.command);
  const found = surveyProject(project, { ...line, written: [...line.outputs, ...line.keep] });
  const results = [...new Set([...found.results, ...redirectedOutput(project)])];
  const submission = oneLineSubmission(
    project,
    name,
    withTerms(planText(name, line, { ...found, results }), flags),
  );
  return driveLine(submission, flags, [...notices, ...projectNotices(found)]);
}

/** Resumes the one-line run with this name, id or folder. Returns false if there is none. */
export async function runByName(reference: string, flags: Flags): Promise<boolean> {
  const found = await withReader((reader) => {
    try {
      const run = reader.statusOf(reference);
      return { run, stored: reader.submissionOf(run.id) };
    } catch (error) {
      if (
        error instanceof TritiumError &&
        error.kind === 'input' &&
        !error.message.includes('use one of their ids')
      )
        return undefined;
      throw error;
    }
  });
  if (!found) return false;
  const { run, stored } = found;
  if (!stored.plan.one_line) {
    const isName = [run.name, run.id].includes(reference) && !entryExists(reference);
    if (!isName || flags.frozen || run.recipe !== null) return false;
    throw new TritiumError(
      'input',
      `${reference} is a run of ${basename(run.source)}; repeat the command that started it, or add --frozen to resume it on its stored plan and sources`,
    );
  }
  if (flags.name === undefined) await resume(run, run.folder, flags);
  else
    await driveLine(
      oneLineSubmission(workingTree(stored, stored.plan), flags.name, withTerms(stored.source_text, flags)),
      flags,
    );
  return true;
}
