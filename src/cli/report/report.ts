import type { TrustOptions } from '../../audit/trust.js';
import { verifyHome } from '../../audit/verify.js';
import { findRun } from '../../ledger/lookup.js';
import { withStore } from '../../ledger/reader.js';
import { replay } from '../../ledger/replay.js';
import { writeDurably } from '../../platform/files/durable.js';
import { Home } from '../../platform/home.js';
import { formatBytes, oneLine, printable } from '../../views/format.js';
import { reportPage } from '../../views/report/page.js';
import type { ReportedRun } from '../../views/report/reported-run.js';
import { printResult, type JsonFlag } from '../shared/output.js';
import { gatherRuns } from './from-home.js';
import { pagePath } from './page-path.js';

interface Flags extends JsonFlag, TrustOptions {
  readonly output: string;
  readonly evidence: boolean;
  readonly logs: boolean;
}

/** A run that does not verify gets its page all the same, which says so at the top. */
export async function report(references: readonly string[], flags: Flags): Promise<void> {
  const [home, at] = [new Home(), Date.now()];
  const { output, gathered, source } = await withStore(home, (store) => {
    const { state, head } = replay(store);
    const runs = [...new Set(references.map((reference) => findRun(state, reference)))];
    return {
      output: pagePath(flags.output, state.runs.values()),
      gathered: gatherRuns({ home, store, through: head.seq }, runs, flags.logs),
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
