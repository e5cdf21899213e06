/** Checks a recipe's records, and compares its report file with a fresh rendering from the ledger. */
import { createReadStream, statSync } from 'node:fs';
import { valueLines } from '../../formats/json-lines.js';
import { entryExists } from '../../platform/files/paths.js';
import { BulkHasher, digestFile } from '../../platform/hashing/digest.js';
import type { RunState } from '../../projections/run/state.js';
import type { RecipeRules, RunHistory } from '../../recipes/recipe.js';
import { report, reportInconsistency, type Verification } from '../findings.js';

const MAX_QUOTE_LENGTH = 100;

function* splitLines(pieces: Iterable<string>): Generator<string> {
  let pending = '';
  for (const piece of pieces) {
    const lines = (pending + piece).split('\n');
    pending = lines.pop() ?? '';
    yield* lines;
  }
  if (pending !== '') yield pending;
}

/** Tracks the path of the current value in indented JSON that has one value per line. */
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

function quoteValue(line: string | undefined): string {
  return line?.trim().replace(/,$/, '').slice(0, MAX_QUOTE_LENGTH) ?? 'nothing';
}

/** Removes differences of style from a line, since another program may have reformatted the file. */
function normaliseLine(line: string): string {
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
    for (const expected of splitLines(pieces)) {
      tracker.read(expected);
      const line = (await actual.next()).value as string | undefined;
      if (line === expected || (line !== undefined && normaliseLine(line) === normaliseLine(expected)))
        continue;
      return `at ${tracker.field} it has ${quoteValue(line)}, but the ledger gives ${quoteValue(expected)}`;
    }
    return 'its values match the ledger, but its layout differs or more text follows them';
  } finally {
    input.destroy();
  }
}

function digestOfPieces(pieces: Iterable<string>): string {
  const hasher = new BulkHasher();
  for (const piece of pieces) hasher.update(piece);
  return `blake3:${hasher.hex()}`;
}

function findContradictions(run: RunState, rules: RecipeRules, history: () => RunHistory): string[] {
  try {
    const recorded = history();
    const caches = rules.caches?.(recorded.plan) ?? [];
    const wronglyPruned = [...run.pruned.inputs].filter((path) => !caches.includes(path));
    return [
      ...wronglyPruned.map((path) => `the input ${path} was pruned, although it is not a cache`),
      ...(rules.validate?.(recorded) ?? []),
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
  for (const message of rules ? findContradictions(run, rules, history) : [])
    reportInconsistency(found, run, { subject: 'report', message });
}

/** Checks that the file equals one of `renderings`. Otherwise it reports where the file differs from the first. */
export async function checkReportFile(
  found: Verification,
  { run, path }: { run: string; path: string },
  renderings: readonly (() => Iterable<string> | null | undefined)[],
): Promise<void> {
  // A report can be regenerated, so a missing one is a note and not a problem.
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
