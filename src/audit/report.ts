/** Holds a recipe's report to its rendering from the ledger, and names the first field that differs. */
import { createReadStream } from 'node:fs';
import { valueLines } from '../formats/json-lines.js';
import { recipeOf, reportOf, type Report } from '../ledger/report-file.js';
import type { EventStore } from '../ledger/store.js';
import { BulkHasher, digestFile } from '../platform/hashing.js';
import { entryExists, pathIdentity } from '../platform/paths.js';
import type { RunHistory } from '../projections/recipes.js';
import type { RunState } from '../projections/state.js';
import type { Problem, Verification } from './findings.js';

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

async function firstDifference(path: string, { pieces }: Report): Promise<string> {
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

function digestOfReport({ pieces }: Report): string {
  const hasher = new BulkHasher();
  for (const piece of pieces) hasher.update(piece);
  return `blake3:${hasher.hex()}`;
}

export function validateHistory(found: Verification, run: RunState, history: () => RunHistory): void {
  for (const message of recipeOf(run)?.validate(history()) ?? []) {
    found.problems.push({ subject: 'report', kind: 'inconsistent', run: run.id, path: null, message });
  }
}

/** A report is derived, so a missing one is only worth a remark. */
export async function verifyReportFile(
  store: EventStore,
  run: RunState,
  newest: () => RunState,
): Promise<Problem | string | undefined> {
  const written = run.report;
  if (!written) return undefined;
  const path = pathIdentity(written.path, run.folder);
  if (!entryExists(path)) return `The report ${path} is absent. It can be written again from the ledger.`;
  const found = await digestFile(path);
  // The daemon writes the file before it records that it did.
  for (const through of [written.through, undefined]) {
    const report = reportOf(store, through === undefined ? newest() : run, through);
    if (report && digestOfReport(report) === found) return undefined;
  }
  const report = reportOf(store, run, written.through);
  const cause = report ? await firstDifference(path, report) : 'the ledger gives no report at all';
  return {
    subject: 'report',
    kind: 'altered',
    run: run.id,
    path,
    message: `the report ${path} was altered: ${cause}`,
  };
}
