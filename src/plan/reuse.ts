/** Refuses `reuse` on a stage whose outputs are not all that it passes on, or whose script is not among its inputs. */
import { isAbsolute, posix } from 'node:path';
import type { FrozenPlan, FrozenStage } from '../events/frozen-plan.js';
import { joinUnnormalised, overlap, statIfPresent } from '../platform/files/paths.js';
import { ancestorsOf } from '../projections/run/rules.js';
import { claimedPaths } from './layout.js';
import { mentions } from './templates.js';

function touches({ run, check, env, keep }: FrozenStage, path: string): boolean {
  return (
    keep.some((own) => overlap(own, path)) ||
    [run, check, Object.values(env)].some((text) => mentions(text, path))
  );
}

/** The first file or folder of the project that the stage's commands name, and whose change would go unnoticed. */
function unfrozenPath(plan: FrozenPlan, stage: FrozenStage, folder: string): string | undefined {
  const covered = [...stage.inputs, ...claimedPaths(plan)];
  return [stage.run, stage.check ?? []]
    .flat()
    .flatMap((text) => text.replace(/>+\s*\S+/g, '').split(/[\s'"=;|&<(),]+/))
    .map((word, at, words) => (words[at - 1] === '-m' ? `${word.replaceAll('.', '/')}.py` : word))
    .filter((word) => word !== '' && !isAbsolute(word) && !/(^|\/)bin\//.test(word))
    .map((word) => posix.join(word).replace(/\/$/, ''))
    .filter((path) => !covered.some((root) => root === '.' || overlap(root, path)))
    .find((path) => path !== '.' && path.length < 256 && statIfPresent(joinUnnormalised(folder, path)));
}

/** Once the run `hasBegun`, a file that the stage names may be one that it wrote. */
export function reuseProblem(
  plan: FrozenPlan,
  stage: FrozenStage,
  folder: string,
  hasBegun = false,
): string | undefined {
  if (stage.select || stage.every_attempt)
    return 'a `select` or `every_attempt` stage always runs; remove it';
  if (stage.outputs.length === 0) return 'the stage has no `outputs` to take; list them, or remove it';
  for (const other of plan.stages.filter((each) => each !== stage)) {
    const shared =
      stage.keep.find((path) => touches(other, path)) ?? other.keep.find((path) => touches(stage, path));
    if (shared !== undefined)
      return `the stage shares ${shared} with ${other.name}, and \`keep\` paths are neither compared nor copied; pass the files on as \`outputs\`, or remove it`;
  }
  const unsealed = ancestorsOf(plan, stage).find(
    ({ keep, outputs }) => keep.length > 0 && outputs.length === 0,
  );
  if (unsealed)
    return `the stage comes after ${unsealed.name}, whose work cannot be compared without \`outputs\`; give it some, or change \`needs\``;
  const file = hasBegun ? undefined : unfrozenPath(plan, stage, folder);
  return (
    file &&
    `${file} is not among the stage's \`inputs\`, so old outputs would be reused after it changed; add it, or list it in \`keep\` if the stage writes it`
  );
}
