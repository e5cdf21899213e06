/** The variables that lead a launch from the working tree to the run's folder. python/imports/ does the rest. */
import { delimiter, isAbsolute, join, relative, resolve } from 'node:path';
import { otherWorktrees } from '../../environment/probe.js';
import type { FrozenPlan } from '../../events/frozen-plan.js';
import { claimedPathSet } from '../../plan/layout.js';
import { contains } from '../../platform/files/paths.js';
import { packagePath } from '../../platform/installation.js';
import { PROJECT_LINK, workingTree } from '../../platform/run-folder.js';
import type { LedgerState, RunState } from '../../projections/run/state.js';
import type { Environment } from '../../protocol/environment.js';
import { isAtOrUnder } from '../../sources/shape.js';
import { addWithParents, storedSources, type StoredSources } from '../../store/manifest.js';
import type { RunContext } from '../context.js';

/** These say where the user or an installation lives, even if that is the project's folder. */
const NEVER_REDIRECTED =
  /^(HOME|TMPDIR|VIRTUAL_ENV|PYTHON(HOME|USERBASE|PYCACHEPREFIX)|(XDG|GIT|CONDA|DIRENV|SLURM|TRITIUM)_.*)$/;

const copiedPathSets = new WeakMap<StoredSources, ReadonlySet<string>>();

/** The files that a launch can have a copy of, and the folders above them. */
export function copiedPaths(sources: StoredSources | undefined): ReadonlySet<string> {
  if (!sources) return new Set();
  const known = copiedPathSets.get(sources);
  if (known) return known;
  const paths = new Set<string>();
  for (const { path } of sources.manifest.files.filter(({ holdout }) => !holdout))
    addWithParents(paths, path);
  copiedPathSets.set(sources, paths);
  return paths;
}

/** The working trees that the run's folder stands for: its project, and those that a checkout came from. */
function replacedTrees(run: RunState, plan: FrozenPlan): string[] {
  return [...(plan.own_folder ? [workingTree(run, plan)] : []), ...(plan.origins ?? [])];
}

/** Pairs each folder that imports must not come from with the one that replaces it. */
function redirections(run: RunState, plan: FrozenPlan): [string, string][] {
  const project = workingTree(run, plan);
  // In a namespace the folder's links lead to the real project at this path, under either of the folder's own.
  const linked = plan.own_folder ? [run.folder, project].map((at) => join(at, PROJECT_LINK, project)) : [];
  const beside = plan.inputs.filter((path) => contains('..', path));
  return [
    ...[...replacedTrees(run, plan), ...linked].map((tree): [string, string] => [tree, run.folder]),
    ...(plan.origins ?? []).flatMap((origin) =>
      beside.map((path): [string, string] => [resolve(origin, path), resolve(run.folder, path)]),
    ),
  ];
}

/** Changes each path to a source or an output in a working tree into that in the run's folder. */
export function withRedirectedPaths({ run, plan, ledger }: RunContext, variables: Environment): Environment {
  const trees = replacedTrees(run, plan);
  if (trees.length === 0) return variables;
  const copied = copiedPaths(storedSources(run, ledger.store.blobs.json));
  const written = claimedPathSet(plan);
  const redirect = (entry: string): string => {
    const tree = isAbsolute(entry) ? trees.find((each) => contains(each, resolve(entry))) : undefined;
    if (tree === undefined || contains(run.folder, resolve(entry))) return entry;
    const path = relative(tree, entry) || '.';
    const isOwn = copied.has(path) || isAtOrUnder(written, path);
    return isOwn ? join(run.folder, path, entry.endsWith('/') ? '/' : '') : entry;
  };
  return Object.fromEntries(
    Object.entries(variables).map(([name, value]) => [
      name,
      NEVER_REDIRECTED.test(name) || plan.secrets?.includes(name)
        ? value
        : value.split(delimiter).map(redirect).join(delimiter),
    ]),
  );
}

/** Whether a run with a folder of its own was made from this project. */
function hasVariants({ runs }: LedgerState, project: string): boolean {
  return runs.findNewest([['project', project]]) !== undefined;
}

/**
 * A run in place needs the redirection only beside folders that its environment may install: other runs' own folders,
 * and the other worktrees of its repository. A `?` marks a tree that is replaced only if it is installed.
 */
export function withRedirection(context: RunContext, variables: Environment): Environment {
  const { run, plan, ledger } = context;
  const worktrees = run.recipe === null ? otherWorktrees(workingTree(run, plan)) : [];
  const hasRivals = worktrees.length > 0 || (run.recipe === null && hasVariants(ledger.state, run.folder));
  const pairs = [
    ...redirections(run, plan),
    ...(hasRivals && !plan.own_folder ? [[run.folder, run.folder]] : []),
    ...worktrees.map((tree) => [`?${tree}`, run.folder]),
  ];
  if (pairs.length === 0) return variables;
  const redirected = withRedirectedPaths(context, variables);
  const escaped = (path: string): string => path.replaceAll('%', '%25').replaceAll(delimiter, '%3A');
  return {
    ...redirected,
    PYTHONPATH: [packagePath('python/imports'), redirected.PYTHONPATH].filter(Boolean).join(delimiter),
    TRITIUM_IMPORTS: pairs.flat().map(escaped).join(delimiter),
  };
}
