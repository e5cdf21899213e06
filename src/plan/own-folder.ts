/** Turns a plan's submission into that of a run with a folder of its own, `runs/NAME/` beside the plan. */
import { appendFileSync } from 'node:fs';
import { join, relative } from 'node:path';
import { TritiumError } from '../errors.js';
import type { FrozenPlan, Submission } from '../events/frozen-plan.js';
import { makeFolder, readTextIfPresent } from '../platform/files/durable.js';
import { entryExists, namesIn, pathIdentity } from '../platform/files/paths.js';
import { isFolder, PRIVATE_FOLDER, RUNS_FOLDER } from '../platform/run-folder.js';
import { claimedPaths } from './layout.js';

const RUN_NAME = /^[\p{L}\p{N}_][\p{L}\p{M}\p{N}_.+=,-]{0,79}$/u;

export function ownFolderPath(project: string, name: string): string {
  if (RUN_NAME.test(name)) return join(pathIdentity(RUNS_FOLDER, project), name);
  throw new TritiumError(
    'input',
    `"${name}" cannot name a run's folder; use up to 80 letters, digits and _ . + = , - starting with a letter, a digit or _`,
  );
}

/** Returns why a plan cannot run in a folder of its own, if so. */
export function ownFolderProblem(plan: FrozenPlan): string | undefined {
  const input = plan.inputs.find((path) => path.split('/').includes('..') && !path.startsWith('/'));
  if (input !== undefined)
    return `the input ${input} would be elsewhere from the run's own folder; move the plan to a folder that holds it, or give its absolute path`;
  const output = claimedPaths(plan).find((path) => path.split('/').includes('..') || path.startsWith('/'));
  return output === undefined
    ? undefined
    : `${output} would be outside the run's own folder; give it as a plain path inside the plan's folder`;
}

export function inOwnFolder(submission: Submission, name: string): Submission {
  const { folder: project, source, plan } = submission;
  const folder = ownFolderPath(project, name);
  const problem = ownFolderProblem(plan);
  if (problem !== undefined)
    throw new TritiumError('input', plan.one_line ? problem : `${source} cannot run with --as: ${problem}`);
  return {
    ...submission,
    folder,
    source: relative(folder, join(project, source)),
    plan: { ...plan, name, own_folder: true },
  };
}

/** Creates the run's folder, and hides it from git. Throws if the name is taken by anything but a run of this plan. */
export function makeOwnFolder({ folder, key }: Submission): void {
  const [runs, name] = [join(folder, '..'), relative(join(folder, '..'), folder)];
  const taken = (by: string): TritiumError =>
    new TritiumError('input', `${folder} ${by}; choose another name, or move it away`);
  if (entryExists(runs) && !isFolder(runs))
    throw new TritiumError(
      'input',
      `${runs} is not a folder, and runs with a folder of their own go there; move it away`,
    );
  if (entryExists(folder)) {
    if (!isFolder(folder) || pathIdentity(folder) !== folder) throw taken('is a file or a link');
    const records = join(folder, PRIVATE_FOLDER);
    if (!isFolder(records) && namesIn(folder).length > 0)
      throw taken('holds files that are no run of this plan');
    const other = (isFolder(records) ? namesIn(records) : []).find(
      (each) => each.endsWith('.anchor') && each !== `${key}.anchor`,
    );
    if (other !== undefined) throw taken(`is the folder of a run of ${other.replace(/\.anchor$/, '')}`);
  }
  makeFolder(folder);
  // The folder may have other uses, such as TensorBoard's logs, so each run gets a line of its own.
  const ignoreFile = join(runs, '.gitignore');
  const text = readTextIfPresent(ignoreFile);
  if (text?.split(/\r?\n/).some((line) => line === `/${name}/` || line === '*')) return;
  const opening = text === undefined ? '/.gitignore\n' : /[^\n]$/.test(text) ? '\n' : '';
  appendFileSync(ignoreFile, `${opening}/${name}/\n`);
}
