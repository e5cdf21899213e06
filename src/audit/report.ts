/** Holds a recipe's report to its rendering from the ledger, and names the first field that differs. */
import { createReadStream, statSync } from 'node:fs';
import { valueLines } from '../formats/json-lines.js';
import { entryExists } from '../platform/files/paths.js';
import { BulkHasher, digestFile } from '../platform/hashing/digest.js';
import type { RunState } from '../projections/run/state.js';
import type { RecipeRules, RunHistory } from '../recipes/recipe.js';
import { report, reportInconsistency, type Verification } from './findings.js';

const LONGEST_QUOTE = 100;

function* linesOf(pieces: Iterable<string>): Generator<string> {
  let pending = '';
  for (const piece of pieces) {
    const lines = (pending + piece).split('\n');
    pending = lines.pop() ?? '';
    yield* lines;
  }
  if (pending !== '') yield pending;
}

/** Follows the path to each value of indented JSON that has one value a line. */
class FieldTracker {
  private readonly steps: (string | number)[] = [];

  read(line: string): void {
    const depth = line.search(/\S/) / 2;
    if (depth < 1 || /^\s*[\]}]/.test(line)) {
      this.steps.length = Math.max(0, Math.min(depth, this.steps.length));
      return;
    }
    const previous = this.steps[depth - 1];
    this.steps.length = depth;
    this.steps[depth - 1] =
      /^\s*"([^"]*)": /.exec(line)?.[1] ?? (typeof previous === 'number' ? previous + 1 : 0);
  }

  get field(): string {
    const path = this.steps.map((step) => (typeof step === 'number' ? `[${step}]` : `.${step}`)).join('');
    return path.replace(/^\./, '') || 'the top level';
  }
}

function valueIn(line: string | undefined): string {
  return line?.trim().replace(/,$/, '').slice(0, LONGEST_QUOTE) ?? 'nothing';
}

/** Another program may have printed the file again in its own style, so lines are compared by what they mean. */
function meaningOf(line: string): string {
  return line
    .trim()
    .replace(/,$/, '')
    .replace(/(^|": )(-?\d[\d.eE+-]*)$/, (_all, key: string, number: string) => key + String(Number(number)));
}

async function firstDifference(path: string, pieces: Iterable<string>): Promise<string> {
  const input = createReadStream(path);
  try {
    const actual = valueLines(input.setEncoding('utf8'));
    const tracker = new FieldTracker();
    for (const expected of linesOf(pieces)) {
      tracker.read(expected);
      const line = (await actual.next()).value as string | undefined;
      if (line === expected || (line !== undefined && meaningOf(line) === meaningOf(expected))) continue;
      return `at ${tracker.field} it has ${valueIn(line)}, but the ledger gives ${valueIn(expected)}`;
    }
    return "its figures are the ledger's, but its layout differs or more text follows them";
  } finally {
    input.destroy();
  }
}

function digestOfPieces(pieces: Iterable<string>): string {
  const hasher = new BulkHasher();
  for (const piece of pieces) hasher.update(piece);
  return `blake3:${hasher.hex()}`;
}

function contradictionsIn(run: RunState, rules: RecipeRules, history: () => RunHistory): string[] {
  try {
    const told = history();
    const caches = rules.caches?.(told.plan) ?? [];
    const wronglyPruned = [...run.pruned.inputs].filter((path) => !caches.includes(path));
    return [
      ...wronglyPruned.map((path) => `the input ${path} was pruned, though it is no cache`),
      ...(rules.validate?.(told) ?? []),
    ];
  } catch (error) {
    if (!(error instanceof TypeError || error instanceof RangeError)) throw error;
    return [`the settings or records are malformed (${error.message})`];
  }
}

export function validateHistory(
  found: Verification,
  run: RunState,
  rules: RecipeRules | undefined,
  history: () => RunHistory,
): void {
  if (!rules) return;
  for (const message of contradictionsIn(run, rules, history)) {
    reportInconsistency(found, run, { subject: 'report', message });
  }
}

/** `renderings` are those that the file may be, with the one that the ledger names first. */
export async function checkReportFile(
  found: Verification,
  { run, path }: { run: string; path: string },
  renderings: readonly (() => Iterable<string> | null | undefined)[],
): Promise<void> {
  // A report is derived, so a missing one is only worth a remark.
  if (!entryExists(path)) {
    found.not_established.push(`The report ${path} is absent. It can be written again from the ledger.`);
    return;
  }
  const digest = statSync(path, { throwIfNoEntry: false })?.isFile() ? await digestFile(path) : undefined;
  if (digest !== undefined && renderings.some((render) => digestOfPieces(render() ?? []) === digest)) return;
  const pieces = renderings[0]?.();
  let cause = digest === undefined ? 'it is not a file' : 'the ledger gives no report at all';
  if (digest !== undefined && pieces) cause = await firstDifference(path, pieces);
  report(found, { subject: 'report', run, path, message: `the report ${path} was altered: ${cause}` });
}
