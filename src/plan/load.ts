import { existsSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import type { FrozenPlan, Submission } from '../events/frozen-plan.js';
import { joinUntidied, pathIdentity } from '../platform/paths.js';
import { readUserText } from '../platform/text-files.js';
import { PlanDocument } from './document.js';
import { freeze } from './freeze.js';
import { layoutProblems } from './layout.js';
import { PlanProblems, type Place, type Problem } from './problems.js';
import { parseWrittenPlan, type WrittenPlan } from './schema.js';
import { tidyPath } from './unroll.js';

function missingInputs(
  written: WrittenPlan,
  plan: FrozenPlan,
  folder: string,
  places: Map<string, Place>,
): Problem[] {
  return plan.inputs
    .filter((path) => !existsSync(joinUntidied(folder, path)))
    .map((path) => {
      const item = written.inputs.map(tidyPath).indexOf(path);
      const stage = plan.stages.find(({ inputs }) => inputs.includes(path))?.name ?? '';
      const place = item >= 0 ? ['inputs', item] : [...(places.get(stage) ?? []), 'inputs'];
      return { place, message: `${path} does not exist in ${folder}; create it, or correct the path` };
    });
}

/**
 * Reads, checks and freezes a plan file. Errors give the line and column.
 * With `inputsMayBeMissing`, the daemon is left to say what a missing input means for a run that has begun.
 */
export function planSubmission(path: string, { inputsMayBeMissing = false } = {}): Submission {
  const text = readUserText(path, 'plan');
  const document = new PlanDocument(text, path);
  const [folder, source] = [pathIdentity(dirname(path)), basename(path)];
  try {
    const written = parseWrittenPlan(document.value, document.keysInOrder(['stages']));
    const { plan, places } = freeze(written, basename(folder) || source);
    const problems: Problem[] = layoutProblems(plan, folder, source).map(({ stage, key, item, message }) => ({
      place: [...(places.get(stage) ?? []), key, item],
      message,
    }));
    if (problems.length === 0 && !inputsMayBeMissing)
      problems.push(...missingInputs(written, plan, folder, places));
    if (problems.length > 0) throw new PlanProblems(problems);
    return { folder, key: source, source, source_text: text, plan };
  } catch (error) {
    throw error instanceof PlanProblems ? document.refusal(error.problems) : error;
  }
}
