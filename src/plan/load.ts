import { existsSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import type { FrozenPlan, Submission } from '../events/frozen-plan.js';
import { EXECUTOR_KEYS } from '../executors/index.js';
import { joinUntidied, pathIdentity } from '../platform/files/paths.js';
import { readSettings } from '../platform/files/text.js';
import { plannedStage } from '../projections/run/rules.js';
import { PlanDocument } from './document.js';
import { freeze } from './freeze.js';
import { holdoutProblems, type HoldoutProblem } from './holdouts.js';
import { layoutProblems } from './layout.js';
import { PlanProblems, type Place, type Problem } from './problems.js';
import { parseWrittenPlan, type WrittenPlan } from './schema.js';
import { mentions } from './templates.js';
import { tidyPath } from './unroll.js';

/** A plan in both forms, and where each frozen stage was written. */
interface Freezing {
  readonly written: WrittenPlan;
  readonly plan: FrozenPlan;
  readonly places: ReadonlyMap<string, Place>;
}

function placeIn(paths: readonly string[], path: string, list: Place): Place | undefined {
  const item = paths.map(tidyPath).indexOf(path);
  return item < 0 ? undefined : [...list, item];
}

function placeOfInput({ written, plan, places }: Freezing, path: string): Place {
  const stage = plan.stages.find(({ inputs }) => inputs.includes(path))?.name ?? '';
  return (
    placeIn(written.holdout, path, ['holdout']) ??
    placeIn(written.inputs, path, ['inputs']) ?? [...(places.get(stage) ?? []), 'inputs']
  );
}

function placeOfUse({ written, plan, places }: Freezing, name: string, holdout: string): Place {
  const { run, check, env } = plannedStage(plan, name);
  const key = Object.entries({ run, check, env: Object.values(env) }).find(([, text]) =>
    mentions(text, holdout),
  );
  return placeIn(written.inputs, holdout, ['inputs']) ?? [...(places.get(name) ?? []), key?.[0] ?? 'inputs'];
}

function placeOf(freezing: Freezing, { of, about, holdout = '' }: HoldoutProblem): Place {
  if (of === 'select') return freezing.places.get(about) ?? [];
  if (of === 'service') return ['services', about];
  return of === 'use' ? placeOfUse(freezing, about, holdout) : placeOfInput(freezing, about);
}

function missingInputs(freezing: Freezing, folder: string): Problem[] {
  return freezing.plan.inputs
    .filter((path) => !existsSync(joinUntidied(folder, path)))
    .map((path) => ({
      place: placeOfInput(freezing, path),
      message: `${path} does not exist in ${folder}; create it, or correct the path`,
    }));
}

/**
 * Reads, checks and freezes a plan file. Errors give the line and column.
 * With `inputsMayBeMissing`, the daemon is left to say what a missing input means for a run that has begun.
 */
export function planSubmission(path: string, { inputsMayBeMissing = false } = {}): Submission {
  const text = readSettings(path, 'plan');
  const executorText = EXECUTOR_KEYS.flatMap(({ key, textKeys }) => textKeys.map((name) => `${key}.${name}`));
  const document = new PlanDocument(text, path, executorText);
  const [folder, source] = [pathIdentity(dirname(path)), basename(path)];
  try {
    const written = parseWrittenPlan(document.value, document.keysInOrder(['stages']));
    const { plan, places } = freeze(written, basename(folder) || source);
    const problems: Problem[] = layoutProblems(plan, folder, source).map(({ stage, key, item, message }) => ({
      place: [...(places.get(stage) ?? []), key, item],
      message,
    }));
    const freezing = { written, plan, places };
    for (const problem of holdoutProblems(plan, folder))
      problems.push({ place: placeOf(freezing, problem), message: problem.message });
    if (problems.length === 0 && !inputsMayBeMissing) problems.push(...missingInputs(freezing, folder));
    if (problems.length > 0) throw new PlanProblems(problems);
    return { folder, key: source, source, source_text: text, plan };
  } catch (error) {
    throw error instanceof PlanProblems ? document.refusal(error.problems) : error;
  }
}
