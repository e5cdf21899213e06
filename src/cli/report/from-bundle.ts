/**
 * A bundle's reports. They are drawn here, from the events that were just verified, and never carried as HTML:
 * a signature would show who wrote a page, but not that it tells the truth or that its script is harmless.
 */
import type { BundleFile } from '../../audit/bundle/file.js';
import { eventsIn } from '../../audit/bundle/history.js';
import type { Verification } from '../../audit/findings.js';
import { LONGEST_FIGURE_FILE_BYTES } from '../../evidence/figures.js';
import { Chronicle } from '../../projections/history/chronicle.js';
import { sealedOutputs } from '../../projections/run/evidence.js';
import { filesOf } from '../../projections/run/listings.js';
import { planOf } from '../../projections/run/rules.js';
import type { LedgerState, RunState } from '../../projections/run/state.js';
import { assumedLiveness, statusOf } from '../../projections/status.js';
import type { RecipeView } from '../../recipes/recipe.js';
import { curvesByName } from '../../views/report/metric-lines.js';
import { reportPage } from '../../views/report/page.js';
import { utc } from '../../views/report/parts.js';

function bundledOutput(file: BundleFile, run: RunState, wanted: string): Buffer | undefined {
  const sealed = sealedOutputs(run).flatMap((output) => filesOf(output, file.json));
  const place = file.files.get(sealed.find(({ path }) => path === wanted)?.digest ?? '');
  if (!place || place.bytes > LONGEST_FIGURE_FILE_BYTES) return undefined;
  const chunks: Buffer[] = [];
  file.readFile(place, (chunk) => chunks.push(chunk));
  return Buffer.concat(chunks);
}

function pageOf(
  file: BundleFile,
  run: RunState,
  chronicle: Chronicle,
  found: Verification,
  view: RecipeView | undefined,
): string {
  chronicle.timeline.close({ lives: true, now: run.latestAt });
  const reported = {
    label: run.name,
    run,
    plan: chronicle.plan,
    status: statusOf(run, assumedLiveness(run)),
    chronicle,
    curves: curvesByName(chronicle.curves.curves()),
    verification: { ...found, runs: found.runs.filter(({ id }) => id === run.id) },
    logs: 'A bundle holds no logs.',
    view,
    readOutput: (path: string) => bundledOutput(file, run, path),
  };
  const source = `a verified bundle that ends at ${utc(found.bundle?.as_of ?? run.latestAt)}`;
  return reportPage([reported], { at: Date.now(), source });
}

/** One pass serves all runs, and each is let go of at its last event. */
export function* bundlePages(
  file: BundleFile,
  state: LedgerState,
  found: Verification,
  views: ReadonlyMap<string | null, RecipeView | undefined>,
): Generator<[RunState, string]> {
  const open = new Map<RunState, Chronicle>();
  for (const event of eventsIn(file)) {
    const run = state.runs.get(event.run ?? '');
    if (!run) continue;
    const view = views.get(run.recipe);
    const chronicle = open.get(run) ?? new Chronicle(planOf(run, file.json), view?.resultKinds ?? []);
    open.set(run, chronicle);
    chronicle.see(event);
    if (event.n < run.events) continue;
    open.delete(run);
    yield [run, pageOf(file, run, chronicle, found, view)];
  }
}
