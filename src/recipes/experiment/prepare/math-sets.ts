/** The user's two files of math problems. Their bytes are frozen as they are, so that looks are counted by content. */
import { readFileSync, statSync } from 'node:fs';
import { TritiumError } from '../../../errors.js';
import { readUserText } from '../../../platform/files/text.js';
import { mathFormatOf, parseProblems, type MathFormat, type Problem } from '../math-data.js';
import type { Settings } from './settings.js';

export interface MathSet {
  readonly bytes: Buffer;
  readonly format: MathFormat;
  /** Those that are used: the first of the file. */
  readonly problems: readonly Problem[];
}

function wording({ question }: Problem): string {
  return question.toLowerCase().replace(/\s+/g, ' ');
}

/** A repeat would count as another item, and make the interval too narrow. */
function refuseRepeats(problems: readonly Problem[], path: string): void {
  const seen = new Set<string>();
  const repeat = problems.find((problem) => seen.size === seen.add(wording(problem)).size);
  if (repeat)
    throw new TritiumError(
      'input',
      `${path} holds ${JSON.stringify(repeat.question.slice(0, 60))} twice; keep one`,
    );
}

function readMathSet(path: string, wanted: number | undefined, flag: string): MathSet {
  const text = readUserText(path, 'math problems');
  // A pipe would be empty when its bytes are read again to be frozen.
  if (!statSync(path).isFile())
    throw new TritiumError('input', `${path} is not a regular file; save the problems in one`);
  const problems = parseProblems(text, path);
  if (wanted !== undefined && wanted > problems.length)
    throw new TritiumError(
      'input',
      `${path} holds ${problems.length} problems, but ${flag} is ${wanted}; lower it`,
    );
  refuseRepeats(problems.slice(0, wanted), path);
  return { bytes: readFileSync(path), format: mathFormatOf(text), problems: problems.slice(0, wanted) };
}

export function readMathSets(settings: Settings): { dev: MathSet; test: MathSet } {
  const dev = readMathSet(settings.mathDev, settings.mathDevProblems, '--math-dev-problems');
  const test = readMathSet(settings.mgsm, settings.mathTestProblems, '--math-test-problems');
  const seen = new Set(dev.problems.map(wording));
  const shared = test.problems.find((problem) => seen.has(wording(problem)));
  if (!shared) return { dev, test };
  throw new TritiumError(
    'input',
    `${settings.mathDev} and ${settings.mgsm} both hold ${JSON.stringify(shared.question.slice(0, 60))}; TEST must not overlap DEV, so remove it from one`,
  );
}
