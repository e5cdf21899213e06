import type { Command } from 'commander';
import type { TrustOptions } from '../../audit/trust.js';
import { verifyHome } from '../../audit/verify.js';
import { findRun } from '../../ledger/lookup.js';
import { withStore } from '../../ledger/reader.js';
import { replay } from '../../ledger/replay.js';
import { writeDurably } from '../../platform/files/durable.js';
import { Home } from '../../platform/home.js';
import { loadViews } from '../../recipes/index.js';
import { formatBytes, oneLine, printable } from '../../views/format.js';
import { reportPage } from '../../views/report/page.js';
import type { ReportedRun } from '../../views/report/reported-run.js';
import { gatherRuns } from '../report/from-home.js';
import { pagePath } from '../report/page-path.js';
import { RUN, withTrustFlags } from '../shared/arguments.js';
import { printResult, type JsonFlag } from '../shared/output.js';

interface Flags extends JsonFlag, TrustOptions {
  readonly output: string;
  readonly evidence: boolean;
  readonly logs: boolean;
}

/** A run that does not verify gets its page all the same, which says so at the top. */
async function report(references: readonly string[], flags: Flags): Promise<void> {
  const [home, at] = [new Home(), Date.now()];
  const views = await loadViews();
  const { output, gathered, source } = await withStore(home, (store) => {
    const { state, head } = replay(store);
    const runs = [...new Set(references.map((reference) => findRun(state, reference)))];
    return {
      output: pagePath(flags.output, state.runs.values()),
      gathered: gatherRuns({ home, store, through: head.seq, views }, runs, flags.logs),
      source: `the first ${head.seq} events of the ledger`,
    };
  });
  // Verifying comes second, so that it covers every event that is shown.
  const reported: ReportedRun[] = [];
  for (const each of gathered) {
    const verification = await verifyHome(home, { ...flags, run: each.run.id, offline: true });
    const [problem] = verification.problems;
    if (problem)
      process.stderr.write(`${printable(oneLine(`${each.label} did not verify: ${problem.message}`))}\n`);
    reported.push({ ...each, verification });
  }

  const page = Buffer.from(reportPage(reported, { at, source }));
  writeDurably(output, page);
  const runs = reported.map(({ status: { id, name, state }, verification }) => ({
    id,
    name,
    state,
    verified: verification.ok,
    evidence: verification.runs.find((each) => each.id === id)?.evidence ?? 'not checked',
  }));
  printResult(
    flags,
    { output, bytes: page.length, runs },
    () => `wrote ${output} (${formatBytes(page.length)})`,
  );
}

export const examples = [
  'report tune --output tune.html',
  'report tune tune-2 --output both.html  # side by side',
];

export function define(command: Command): void {
  withTrustFlags(command)
    .argument('<run...>', RUN)
    .option('--output <file>', 'where the page goes; an earlier report there is replaced', 'report.html')
    .option('--no-evidence', 'verify the ledger alone, and read no input, output or checkpoint')
    .option('--no-logs', "leave out the ends of failed stages' logs")
    .action(report);
}
