/** Tells from a command's text whether it may read the working tree although it is given copies. */
import type { FrozenService, FrozenStage } from '../../events/frozen-plan.js';
import { workingTree } from '../../platform/run-folder.js';
import type { RunContext } from '../context.js';

/** These hand the work to a server or another machine, which is outside the launch's mounts. */
const DELEGATES =
  /(?<![\w.-])(docker|podman|nerdctl|kubectl|ssh|pdsh|srun|sbatch|systemd-run|tmux|ray job)(?![\w./-])/;

/** `hasMounts` says whether the launch is sure to run in a mount namespace. */
export function mayReadWorkingTree(
  { run, plan }: RunContext,
  part: FrozenStage | FrozenService,
  hasMounts: boolean,
): boolean {
  const check = 'check' in part ? part.check : null;
  const text = [part.run, check ?? [], Object.values(part.env)].flat().join(' ');
  const isCovered = hasMounts && !DELEGATES.test(text);
  return !isCovered && (!plan.own_folder || text.includes(`${workingTree(run, plan)}/`));
}
