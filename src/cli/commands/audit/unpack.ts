import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Command } from 'commander';
import type { BundleFile } from '../../../audit/bundle/file.js';
import { eventsIn } from '../../../audit/bundle/history.js';
import { folderOfRun, unpackBundle } from '../../../audit/bundle/unpack.js';
import { verifyBundle } from '../../../audit/bundle/verify.js';
import type { Verification } from '../../../audit/findings.js';
import type { TrustOptions } from '../../../audit/trust.js';
import { MAX_METRIC_FILE_BYTES } from '../../../evidence/selection-metrics.js';
import { ReportHistory } from '../../../projections/history/report-history.js';
import { sealedOutputs } from '../../../projections/run/evidence.js';
import { filesOf } from '../../../projections/run/listings.js';
import { planOf } from '../../../projections/run/rules.js';
import type { LedgerState, RunState } from '../../../projections/run/state.js';
import { assumedLiveness, statusOf } from '../../../projections/status.js';
import { loadRules, loadViews } from '../../../recipes/index.js';
import type { RecipeView } from '../../../recipes/recipe.js';
import { curvesByName } from '../../../views/report/metrics.js';
import { reportPage } from '../../../views/report/page.js';
import { utc } from '../../../views/report/parts.js';
import { newPath, withTrustFlags, type JsonFlag } from '../../shared/io.js';
import { printVerdict } from '../verify.js';

function bundledOutput(file: BundleFile, run: RunState, wanted: string): Buffer | undefined {
  const sealed = sealedOutputs(run).flatMap((output) => filesOf(output, file.json));
  const location = file.files.get(sealed.find(({ path }) => path === wanted)?.digest ?? '');
  if (!location || location.bytes > MAX_METRIC_FILE_BYTES) return undefined;
  const chunks: Buffer[] = [];
  file.readFile(location, (chunk) => chunks.push(chunk));
  return Buffer.concat(chunks);
}

/**
 * Renders each run's report in one pass over the verified events, releasing a run's data at its last event.
 * A bundle carries no HTML: a signature would show who wrote a page, but not that it is true or its script safe.
 */
function* bundlePages(
  file: BundleFile,
  state: LedgerState,
  found: Verification,
  views: ReadonlyMap<string | null, RecipeView | undefined>,
): Generator<[RunState, string]> {
  const open = new Map<RunState, ReportHistory>();
  for (const event of eventsIn(file)) {
    const run = state.runs.get(event.run ?? '');
    if (!run) continue;
    const view = views.get(run.recipe);
    const history = open.get(run) ?? new ReportHistory(planOf(run, file.json), view?.resultKinds ?? []);
    open.set(run, history);
    history.see(event);
    if (event.n < run.events) continue;
    open.delete(run);
    history.timeline.close({ lives: true, now: run.latestAt });
    const reported = {
      label: run.name,
      run,
      plan: history.plan,
      status: statusOf(run, assumedLiveness(run)),
      history,
      curves: curvesByName(history.curves.curves()),
      verification: { ...found, runs: found.runs.filter(({ id }) => id === run.id) },
      logs: 'A bundle holds no logs.',
      view,
      readOutput: (path: string) => bundledOutput(file, run, path),
    };
    const source = `a verified bundle that ends at ${utc(found.bundle?.as_of ?? run.latestAt)}`;
    yield [run, reportPage([reported], { at: Date.now(), source })];
  }
}

async function unpack(
  bundle: string,
  flags: TrustOptions & JsonFlag & { readonly output: string },
): Promise<void> {
  const folder = newPath(flags.output);
  const [recipes, views] = await Promise.all([loadRules(), loadViews()]);
  const found = await verifyBundle(bundle, flags, (file, state, verification) => {
    mkdirSync(folder);
    try {
      unpackBundle(file, state, folder, recipes);
      for (const [run, page] of bundlePages(file, state, verification, views))
        writeFileSync(join(folderOfRun(file, run, folder), 'report.html'), page, { flag: 'wx' });
    } catch (error) {
      rmSync(folder, { recursive: true, force: true });
      throw error;
    }
    process.stderr.write(
      `unpacked into ${folder}; open ${file.header.run === null ? "a run's " : ''}report.html there\n`,
    );
  });
  printVerdict(flags, found);
}

export const examples = ['audit unpack tune.bundle --key ledger.key --output tune/'];

export function define(command: Command): void {
  withTrustFlags(command)
    .argument('<bundle>', 'a file from `audit export`')
    .requiredOption('--output <dir>', 'a folder that does not exist yet')
    .action(unpack);
}
