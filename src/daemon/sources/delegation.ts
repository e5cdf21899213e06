/** Tells from a launch's command and sources whether it may read a working tree although it is given copies. */
import { posix } from 'node:path';
import type { FrozenService, FrozenStage } from '../../events/frozen-plan.js';
import { claimedPaths } from '../../plan/layout.js';
import { contains, entryExists, joinUnnormalised, overlap } from '../../platform/files/paths.js';
import { workingTree } from '../../platform/run-folder.js';
import type { Environment } from '../../protocol/environment.js';
import type { RunContext } from '../context.js';
import { findBypass } from '../python/bypasses.js';
import { withRedirectedPaths } from '../python/imports.js';
import { scriptsOf, type LaunchCommand } from '../python/scripts.js';

/** These hand the work to a server or another machine, which is outside the launch's mounts. */
const DELEGATES =
  /docker(?:-compose)?|podman|nerdctl|kubectl|ssh|pdsh|srun|sbatch|systemd-run|tmux|ray job|(?:mpirun|mpiexec|deepspeed)(?=.* (?:-H|--?host(?:file|s)?)\b)/
    .source;
const IN_SHELL = new RegExp(`(?<![\\w.-])(${DELEGATES})(?![\\w./=-])`, 'g');
/** Python names a program at the start of the command that it passes to `subprocess` or `os`. */
const IN_PYTHON = new RegExp(
  `(?:run|call|Popen|system|check_output|exec[lv]p?)\\(\\s*\\[?\\s*f?['"](${DELEGATES})['" ]`,
  'g',
);

/** The program to which a launch's command, or one of the project's scripts that it names, may hand its work. */
export function findDelegate(context: RunContext, launch: LaunchCommand, isJob: boolean): string | undefined {
  for (const { name, text, kind } of scriptsOf(context, launch)) {
    const calls = kind === 'installed' ? [] : [...text.matchAll(name.endsWith('.py') ? IN_PYTHON : IN_SHELL)];
    // A job's executor sees for itself whether it starts tasks.
    const program = calls.map(([, called]) => called).find((called) => !isJob || called !== 'srun');
    if (program !== undefined) return program;
  }
  return undefined;
}

/** A call of `ln` without `-s`, of `cp --link`, or of `os.link`, with its arguments. */
const HARD_LINK =
  /(?<![\w.-])(?:ln (?![^;&|\n]*(?<= )(?:-\w*s|--symbolic))|cp (?=[^;&|\n]*(?<= )(?:-[a-zA-Z]*l|--link))|os\.link\()[^;&|\n]*/g;

/** A hard link cannot cross a mount, so such a launch would fail on mounted copies. */
function hardLinksAnInput(context: RunContext, launch: LaunchCommand): boolean {
  const { run, plan } = context;
  const isInProject = (path: string): boolean =>
    !claimedPaths(plan).some((claimed) => overlap(claimed, path)) &&
    entryExists(joinUnnormalised(run.folder, path));
  const isInput = (path: string): boolean =>
    plan.inputs.some((input) => (input === '.' ? path !== '.' && isInProject(path) : contains(input, path)));
  return scriptsOf(context, launch)
    .flatMap(({ text, kind }) => (kind === 'installed' ? [] : (text.match(HARD_LINK) ?? [])))
    .some((call) => call.match(/[\w.+/-]{1,255}/g)?.some((word) => isInput(posix.join(word))));
}

export function launchCommand(
  context: RunContext,
  part: FrozenStage | FrozenService,
  submitted: Environment,
): LaunchCommand {
  const check = 'check' in part ? part.check : null;
  const lines = [part.run, check ?? [], ...Object.values(withRedirectedPaths(context, part.env))];
  return {
    command: lines.map((line) => [line].flat().join(' ')).join('\n'),
    variables: { ...submitted, ...part.env },
  };
}

/**
 * Says why a launch may read its working tree, if it may. `uncovered` says why not all of it is sure to run in a mount
 * namespace, if it is not.
 */
export function whyReadsWorkingTree(
  context: RunContext,
  launch: LaunchCommand,
  uncovered: string | undefined,
): string | undefined {
  const { run, plan } = context;
  if (!plan.own_folder)
    return uncovered ?? (hardLinksAnInput(context, launch) ? 'it hard-links an input' : undefined);
  return findBypass(context, launch, { tree: workingTree(run, plan), isMountedOver: !uncovered });
}

/** The trees that a checkout came from and that a launch may still read, each with the reason. */
export function originsRead(context: RunContext, launch: LaunchCommand): Map<string, string> {
  const { origins = [], inputs } = context.plan;
  const found = new Map<string, string>();
  for (const tree of origins) {
    const hasSources = inputs.some((path) => entryExists(joinUnnormalised(tree, path)));
    const why = hasSources ? findBypass(context, launch, { tree, isMountedOver: false }) : undefined;
    if (why !== undefined) found.set(tree, why);
  }
  return found;
}
