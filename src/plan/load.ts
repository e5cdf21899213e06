import { existsSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import type { Submission } from '../events/frozen-plan.js';
import { EXECUTOR_KEYS } from '../executors/index.js';
import { joinUnnormalised, pathIdentity } from '../platform/files/paths.js';
import { readSettings } from '../platform/files/text.js';
import { plannedStage } from '../projections/run/rules.js';
import { PlanDocument } from './document.js';
import { freeze, type Compilation } from './freeze.js';
import { holdoutProblems, type HoldoutProblem } from './holdouts.js';
import { layoutProblems } from './layout.js';
import { flagRefusal, withOneLine } from './one-line/freeze.js';
import { readOrigins } from './origins.js';
import { inOwnFolder } from './own-folder.js';
import { PlanProblems, type KeyPath, type Problem } from './problems.js';
import { reuseProblem } from './reuse.js';
import { parseWrittenPlan } from './schema.js';
import { mentions } from './templates.js';
import { tidyPath } from './unroll.js';
import { variantName, withOverrides, type Overrides } from './variants/parameters.js';

function locateItem(paths: readonly string[], path: string, list: KeyPath): KeyPath | undefined {
  const item = paths.map(tidyPath).indexOf(path);
  return item < 0 ? undefined : [...list, item];
}

function locateInput({ written, plan, places }: Compilation, path: string): KeyPath {
  const stage = plan.stages.find(({ inputs }) => inputs.includes(path))?.name ?? '';
  return (
    locateItem(written.holdout, path, ['holdout']) ??
    locateItem(written.inputs, path, ['inputs']) ?? [...(places.get(stage) ?? []), 'inputs']
  );
}

function locateUse({ written, plan, places }: Compilation, name: string, holdout: string): KeyPath {
  const { run, check, env } = plannedStage(plan, name);
  const key = Object.entries({ run, check, env: Object.values(env) }).find(([, text]) =>
    mentions(text, holdout),
  );
  return (
    locateItem(written.inputs, holdout, ['inputs']) ?? [...(places.get(name) ?? []), key?.[0] ?? 'inputs']
  );
}

function locateHoldoutProblem(compilation: Compilation, problem: HoldoutProblem): KeyPath {
  const { of, about, holdout = '' } = problem;
  if (of === 'select') return compilation.places.get(about) ?? [];
  if (of === 'service') return ['services', about];
  return of === 'use' ? locateUse(compilation, about, holdout) : locateInput(compilation, about);
}

function missingInputs(compilation: Compilation, folder: string): Problem[] {
  return compilation.plan.inputs
    .filter((path) => !existsSync(joinUnnormalised(folder, path)))
    .map((path) => ({
      place: locateInput(compilation, path),
      message: `${path} does not exist in ${folder}; create it, or correct the path`,
    }));
}

export interface PlanOptions {
  /** Leaves a missing input for the daemon to report, as it must for a run that has begun. */
  readonly inputsMayBeMissing?: boolean;
  /** The name of a run that works on copies of its sources, in `runs/NAME/` beside the plan. */
  readonly as?: string;
  /** The plan of a one-line run, which has no file. Errors then name flags, not lines. */
  readonly text?: string;
  /** Values in place of the plan's `params`. Without `as`, the run then gets a name that is made from them. */
  readonly set?: Overrides;
}

/** Returns the name of the run's own folder, or undefined for a run that works in place. */
export function ownFolderName(path: string, { as, set = {} }: PlanOptions): string | undefined {
  return as ?? (Object.keys(set).length > 0 ? variantName(path, set) : undefined);
}

/** Reads, checks and freezes a plan file. Errors give the line and column. */
export function planSubmission(path: string, options: PlanOptions = {}): Submission {
  const { inputsMayBeMissing, set = {}, text = readSettings(path, 'plan') } = options;
  const executorText = EXECUTOR_KEYS.flatMap(({ key, textKeys }) => textKeys.map((name) => `${key}.${name}`));
  const document = new PlanDocument(text, path, executorText);
  const [folder, source] = [pathIdentity(dirname(path)), basename(path)];
  try {
    const written = withOverrides(
      parseWrittenPlan(document.value, document.keysInOrder(['stages'])),
      set,
      path,
    );
    const compilation = freeze(written, basename(folder) || source, folder);
    const [plan, { places }] = [withOneLine(compilation), compilation];
    const as = ownFolderName(path, options) ?? (plan.one_line && plan.name);
    const problems: Problem[] = layoutProblems(plan, folder, source).map(({ stage, key, item, message }) => ({
      place: [...(places.get(stage) ?? []), key, item],
      message,
    }));
    for (const problem of holdoutProblems(plan, folder))
      problems.push({ place: locateHoldoutProblem(compilation, problem), message: problem.message });
    for (const stage of plan.stages.filter(({ reuse }) => reuse)) {
      const message = reuseProblem(plan, stage, folder, inputsMayBeMissing);
      if (message) problems.push({ place: [...(places.get(stage.name) ?? []), 'reuse'], message });
    }
    if (problems.length === 0 && !inputsMayBeMissing)
      problems.push(...compilation.reader.unmatchedGlobs(plan, source));
    if (problems.length === 0 && !inputsMayBeMissing) problems.push(...missingInputs(compilation, folder));
    if (problems.length > 0) throw new PlanProblems(problems);
    const origins = readOrigins(folder);
    const overridden = Object.keys(set).sort();
    const frozen = {
      ...plan,
      ...(overridden.length > 0 && { overridden }),
      ...(origins.length > 0 && { origins }),
    };
    const submission = { folder, key: source, source, source_text: text, plan: frozen };
    return as === undefined ? submission : inOwnFolder(submission, as);
  } catch (error) {
    if (!(error instanceof PlanProblems)) throw error;
    throw options.text === undefined ? document.refusal(error.problems) : flagRefusal(error.problems);
  }
}
