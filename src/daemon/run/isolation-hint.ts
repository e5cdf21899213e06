/** Recognises from its log that a launch may have failed because it was isolated. */
import { basename } from 'node:path';
import type { FrozenPlan } from '../../events/frozen-plan.js';
import { tailOf } from '../../platform/files/text.js';
import { launchFiles } from '../../platform/run-folder.js';
import { policyOf } from '../../projections/run/policy.js';
import type { Launch, RunState } from '../../projections/run/state.js';

const SEARCHED_LINES = 40;
const DENIED = /Permission denied|EACCES|No such file|ENOENT|does not exist|not found/i;

/** What does not work in isolation, by the way in which it complains. */
const COMPLAINTS: readonly (readonly [needs: string, pattern: RegExp])[] = [
  ['tritium itself', /this stage is isolated from the home/],
  ['sudo', /^sudo: |^su: |no new privileges/im],
  [
    'a container',
    /new[ug]idmap|snap-confine|enroot-|bwrap: |cannot (clone|re-exec|set up namespace)|(runc|crun|podman|apptainer|singularity|starter-suid)\b.*(denied|not permitted|setuid)/i,
  ],
  [
    'to hard-link an input, or to replace an ignored file among them',
    /Invalid cross-device link|Device or resource busy/,
  ],
  ['to mount', /^(fusermount3?|u?mount): /m],
  ['ssh', /Bad owner or permissions on \/etc\/ssh/],
];

/** Returns a remedy for a failed launch, if its log shows that isolation was in its way. */
export function isolationHint(run: RunState, plan: FrozenPlan, launch: Launch): string | undefined {
  if ((launch.isolation?.method ?? 'none') === 'none' || !policyOf(plan).hasPlanFile) return undefined;
  const lines = tailOf(launchFiles(run, launch.launch).log, SEARCHED_LINES);
  const isGiven = (path: string): boolean =>
    run.looks.some((look) => look.launch === launch.launch && look.path === path);
  const holdout = plan.holdouts?.find(
    (path) => !isGiven(path) && lines.some((line) => DENIED.test(line) && line.includes(basename(path))),
  );
  if (holdout !== undefined)
    return `keep it from reading ${holdout}, a holdout that is hidden from every stage that is not given it`;
  const owner = launch.role === 'stage' ? 'it' : 'the plan';
  const [needs] = COMPLAINTS.find(([, pattern]) => pattern.test(lines.join('\n'))) ?? [];
  return needs && `give ${owner} \`isolation: none\` if ${launch.name} needs ${needs}`;
}
