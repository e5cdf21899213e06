import { statSync } from 'node:fs';
import { relative } from 'node:path';
import type { Command } from 'commander';
import type { Verification } from '../../audit/findings.js';
import type { TrustOptions } from '../../audit/trust.js';
import { verifyHome } from '../../audit/verify.js';
import { parseOrders, unknownKey } from '../../client/run-query.js';
import { runFacts } from '../../client/run-facts.js';
import { TritiumError } from '../../errors.js';
import type { Evidence } from '../../events/values.js';
import { Displacements } from '../../evidence/displacement.js';
import { readRange } from '../../formats/bytes.js';
import { findRun } from '../../ledger/lookup.js';
import { replay } from '../../ledger/replay.js';
import { withStore, type EventStore } from '../../ledger/store.js';
import { filterOf } from '../../plan/inputs.js';
import { writeDurably } from '../../platform/files/durable.js';
import { Glob } from '../../platform/files/globs.js';
import { contains, pathIdentity } from '../../platform/files/paths.js';
import { Home } from '../../platform/home.js';
import type { KeyIndex, Order } from '../../projections/comparing/keys.js';
import { CURVE_LIMITS } from '../../projections/history/metrics/curves.js';
import { ReportHistory } from '../../projections/history/report-history.js';
import { sealedOutputs } from '../../projections/run/evidence.js';
import { planOf, type BlobLookup } from '../../projections/run/rules.js';
import { ownsItsFiles, type LedgerState, type RunState } from '../../projections/run/state.js';
import { loadViews } from '../../recipes/index.js';
import { formatBytes, oneLine, printable } from '../../views/format.js';
import { gatherRun, uniqueLabel } from '../../views/report/gather.js';
import { curvesByName } from '../../views/report/metrics.js';
import { PAGE_OPENING, reportPage } from '../../views/report/page.js';
import type { ReportedRun } from '../../views/report/parts.js';
import { newPath, printResult, repeated, RUN, withTrustFlags, type JsonFlag } from '../shared/io.js';

interface Flags extends JsonFlag, TrustOptions {
  readonly output: string;
  readonly evidence: boolean;
  readonly logs: boolean;
  readonly sort?: readonly string[];
}

/** Reads from the ledger and the run folders everything that the page shows, except the verification. */
function gatherRuns(
  { home, store, state, through }: { home: Home; store: EventStore; state: LedgerState; through: number },
  views: Awaited<ReturnType<typeof loadViews>>,
  runs: readonly RunState[],
  withLogs: boolean,
): Omit<ReportedRun, 'verification'>[] {
  // Take every status first, since a run may end while the events are read.
  const now = Date.now();
  const live = runs.map((run) => runFacts(home, store, run));
  const displacements = new Displacements(state, store);
  return live.map((facts) => {
    const { run, plan } = facts;
    const view = views.get(run.recipe);
    const history = new ReportHistory(plan, view?.resultKinds ?? [], CURVE_LIMITS.points / runs.length);
    for (const event of store.events({ run: run.id, through })) history.see(event);
    const curves = curvesByName(history.curves.curves());
    const label = uniqueLabel(run, runs);
    return gatherRun({ ...facts, label, history, curves, view }, { home, displacements, now, withLogs });
  });
}

function isReport(path: string): boolean {
  if (!statSync(path, { throwIfNoEntry: false })?.isFile()) return false;
  return readRange(path, 0, PAGE_OPENING.length).toString() === PAGE_OPENING;
}

/** Resolves `--output`. A report may replace only another report, and may not be written into a run's evidence. */
function pagePath(output: string, runs: Iterable<RunState>, blob: BlobLookup): string {
  const path = pathIdentity(output);
  for (const run of [...runs].filter(ownsItsFiles)) {
    // `.` leaves a report out by itself.
    const takesReport = ({ path: input }: Evidence): boolean => {
      const filter = filterOf(planOf(run, blob), input);
      const inside = relative(pathIdentity(input, run.folder), path);
      return filter?.globs.some((glob) => new Glob(glob).covers(inside)) ?? true;
    };
    const evidence = [...[...run.inputs.values()].filter(takesReport), ...sealedOutputs(run)];
    const holder = evidence.find((each) => contains(pathIdentity(each.path, run.folder), path));
    if (!holder) continue;
    throw new TritiumError(
      'input',
      `${output} would alter ${holder.path}, which is evidence of run ${run.id}; choose another --output`,
    );
  }
  return isReport(path) ? path : newPath(output);
}

function ordersIn(index: KeyIndex, sort: Flags['sort']): Order[] {
  return parseOrders(sort, (name, flag) => {
    const key = index.find(name);
    if (!key) throw unknownKey(flag, name, index.titles());
    return key;
  });
}

/** A run that fails verification still gets its page, with a warning at the top. */
async function report(references: readonly string[], flags: Flags): Promise<void> {
  const [home, at] = [new Home(), Date.now()];
  const views = await loadViews();
  const { output, gathered, source } = await withStore(home, (store) => {
    const { state, head } = replay(store);
    const runs = [...new Set(references.map((reference) => findRun(state, reference)))];
    return {
      output: pagePath(flags.output, state.runs.values(), store.blobs.json),
      gathered: gatherRuns({ home, store, state, through: head.seq }, views, runs, flags.logs),
      source: `the first ${head.seq} events of the ledger`,
    };
  });
  // Verifying comes second, so that it covers every event that is shown.
  const reported: (ReportedRun & { verification: Verification })[] = [];
  for (const each of gathered) {
    const verification = await verifyHome(home, { ...flags, run: each.run.id, offline: true });
    const [problem] = verification.problems;
    if (problem)
      process.stderr.write(`${printable(oneLine(`${each.label} did not verify: ${problem.message}`))}\n`);
    reported.push({ ...each, verification });
  }

  const page = Buffer.from(
    reportPage(reported, { at, source, orders: (index) => ordersIn(index, flags.sort) }),
  );
  writeDurably(output, page);
  const runs = reported.map(({ status: { id, name, state }, verification }) => ({
    id,
    name,
    state,
    verified: verification.ok,
    evidence: verification.runs.find((each) => each.id === id)?.evidence ?? 'not checked',
  }));
  const bytes = page.length;
  printResult(flags, { output, bytes, runs }, () => `wrote ${output} (${formatBytes(bytes)})`);
}

export const examples = [
  'report tune --output tune.html',
  'report tune tune-2 --output both.html  # ranked, in one page',
  'report lr3 lr4 lr5 --sort -accuracy',
];

export function define(command: Command): void {
  withTrustFlags(command)
    .argument('<run...>', RUN)
    .option('--output <file>', 'the HTML file to write; an existing report is replaced', 'report.html')
    .option(
      '--sort <column>',
      'what ranks several runs, as for `runs`; by default, a validation metric',
      repeated,
    )
    .option('--no-evidence', 'verify only the ledger, not the inputs, outputs and checkpoints')
    .option('--no-logs', "leave out the ends of failed stages' logs")
    .action(report);
}
