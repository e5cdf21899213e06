import { basename } from 'node:path';
import { TritiumError } from '../../errors.js';
import type { Submission } from '../../events/frozen-plan.js';
import { placementProblem } from '../../executors/index.js';
import { holdoutProblems } from '../../plan/holdouts.js';
import { layoutProblems } from '../../plan/layout.js';
import { ownFolderProblem } from '../../plan/own-folder.js';
import { contains, pathIdentity } from '../../platform/files/paths.js';
import { folderGone, isFolder, workingTree } from '../../platform/run-folder.js';
import type { RunState } from '../../projections/run/state.js';
import type { Context } from '../context.js';
import type { Runners } from '../run/runners.js';
import type { Hooks } from '../services/hook/hooks.js';
import type { MetricsEndpoint } from '../services/prometheus/endpoint.js';

/** The daemon's services, as a request's handler gets them. */
export interface Scope extends Context {
  readonly runners: Runners;
  readonly hooks: Hooks;
  readonly metrics: MetricsEndpoint;
  /** The only folders that a hardened service can write. Empty means any. */
  readonly workFolders: readonly string[];
}

export function runById({ ledger }: Scope, id: string): RunState {
  const run = ledger.state.runs.get(id);
  if (!run) throw new TritiumError('input', `there is no run ${id}; \`tritium status\` lists them`);
  return run;
}

/** Repeats the command line's checks, since another program may have built the submission. */
export function checkSubmission({ workFolders, recipes, ledger }: Scope, submission: Submission): void {
  const { folder, source, plan } = submission;
  const refuse = (message: string): never => {
    throw new TritiumError('input', message);
  };
  if (workFolders.length > 0 && !workFolders.some((allowed) => contains(allowed, folder))) {
    refuse(
      `${folder} is outside this service's work folders (${workFolders.join(', ')}); move it there, or write the unit again with \`tritium units --folder ${folder}\` added`,
    );
  }
  if (!isFolder(folder)) throw folderGone(folder);
  if (pathIdentity(folder) !== folder)
    refuse(`${folder} must be an absolute path with its symlinks resolved`);
  if (plan.recipe !== null && !recipes.has(plan.recipe)) {
    refuse(`this daemon has no recipe ${plan.recipe}; restart it from the tritium that you are running`);
  }
  const earlier = new Set<string>();
  for (const { name, needs, uses, inputs } of plan.stages) {
    const unknown =
      needs.find((need) => !earlier.has(need)) ??
      uses.find((used) => !plan.services.some((service) => service.name === used)) ??
      inputs.find((path) => !plan.inputs.includes(path));
    if (unknown !== undefined)
      refuse(`stage ${name} names ${unknown}, which the plan does not have before it`);
    if (earlier.has(name)) refuse(`the plan has two stages named ${name}`);
    earlier.add(name);
  }
  for (const stage of plan.stages) {
    const unfit = placementProblem(stage);
    if (unfit) refuse(`${source}: stage ${stage.name}: ${unfit.message}`);
  }
  const project = workingTree(submission, plan);
  const misfit =
    plan.own_folder && (contains(folder, project) ? 'its own folder holds its plan' : ownFolderProblem(plan));
  if (misfit) refuse(`${source}: ${misfit}`);
  if (project === ledger.home.path && plan.filters?.some((filter) => filter.project))
    refuse(
      `${source} has the input \`.\`, which would take in the home; set TRITIUM_HOME to another folder, or list the inputs`,
    );
  const [problem] = layoutProblems(plan, project, plan.own_folder ? basename(source) : source);
  if (problem) refuse(`${source}: stage ${problem.stage}: ${problem.message}`);
  for (const { message } of holdoutProblems(plan, project)) refuse(`${source}: ${message}`);
}
