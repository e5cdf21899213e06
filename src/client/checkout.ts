import { join, posix, relative } from 'node:path';
import { TritiumError } from '../errors.js';
import type { StoredFile } from '../events/sources.js';
import { findRun } from '../ledger/lookup.js';
import { replay } from '../ledger/replay.js';
import { withStore, type OpenStore } from '../ledger/store.js';
import { overridesOf } from '../plan/variants/overrides.js';
import { Home } from '../platform/home.js';
import { workingTree } from '../platform/run-folder.js';
import { standingSelection } from '../projections/run/looks.js';
import { policyOf } from '../projections/run/policy.js';
import { planOf } from '../projections/run/rules.js';
import { isOver, type RunState } from '../projections/run/state.js';
import { chooseContents, type Contents } from '../sources/checkout/contents.js';
import { Layout, writeCheckout } from '../sources/checkout/write.js';
import { ContentStore } from '../store/content-store.js';
import { storedSources } from '../store/manifest.js';

export interface CheckoutRequest {
  /** An id, a folder or a name. */
  readonly run: string;
  /** The absolute path of a folder that is missing or empty. */
  readonly output: string;
  /** Counts from 1. */
  readonly beforeAmendment?: number;
  /** Copy the holdouts, which otherwise are only linked. */
  readonly holdouts?: boolean;
}

export interface CheckoutResult extends Pick<Contents, 'linked' | 'omitted'> {
  readonly run: string;
  readonly output: string;
  /** The path of the plan file, or of a recipe's config. */
  readonly plan: string;
  readonly recipe: string | null;
  /** The values that `--set` gave the run. The plan file has the defaults. */
  readonly set: Readonly<Record<string, string>>;
  /** How many files were copied, apart from that one. */
  readonly files: number;
  /** The inputs that the plan names by absolute path, and where their copies are. */
  readonly absolute: { readonly path: string; readonly copy: string }[];
}

type Store = OpenStore['store'];

function stateBeforeAmendment(store: Store, run: RunState, number: number): RunState {
  let [count, time, commitStart] = [0, NaN, 0];
  for (const { type, seq, at } of store.events({ run: run.id })) {
    // An amendment is one commit, and a commit's events have one time.
    if (at !== time) [time, commitStart] = [at, seq];
    if (type === 'run.amended' && ++count === number)
      return findRun(replay(store, { through: commitStart - 1 }).state, run.id);
  }
  const remedy = count === 0 ? 'leave out --before-amendment' : `give a number from 1 to ${count}`;
  throw new TritiumError('input', `run ${run.id} has no amendment ${number}; ${remedy}`);
}

/** Writes out a run's plan and sources. It needs neither a daemon nor the run's folder, and records nothing. */
export function checkOut(request: CheckoutRequest, home = new Home()): Promise<CheckoutResult> {
  const { output, beforeAmendment, holdouts: copiesHoldouts = false } = request;
  return withStore(home, async (store) => {
    const blob = store.blobs.json;
    const latest = findRun(replay(store).state, request.run);
    const run = beforeAmendment === undefined ? latest : stateBeforeAmendment(store, latest, beforeAmendment);
    const plan = planOf(run, blob);
    if (
      copiesHoldouts &&
      plan.holdouts &&
      !isOver(latest) &&
      !standingSelection(latest, planOf(latest, blob))
    ) {
      throw new TritiumError(
        'input',
        `run ${run.id} has not made its selection, and its stages could read a copy of a holdout; leave out --holdouts, or cancel the run`,
      );
    }
    const isPruned = ({ bytes }: StoredFile): boolean =>
      latest.pruned.copies.some(
        ({ manifests, minBytes }) => run.manifests.length <= manifests && bytes >= minBytes,
      );
    const contents = await chooseContents({ run, plan, blob, isPruned, copiesHoldouts });

    const tree = workingTree(run, plan);
    const planPath = relative(tree, posix.resolve(run.folder, run.source));
    const inputs = [...run.inputs.keys()];
    const layout = new Layout(tree, [planPath, ...inputs]);
    await writeCheckout(output, new ContentStore(home.store), {
      run: run.id,
      layout,
      planFile: { path: planPath, text: store.blobs.text(run.sourceDigest) },
      contents,
      manifest: storedSources(run, blob)?.manifest ?? { folders: [], links: [] },
      origins: policyOf(plan).hasPlanFile ? [...new Set([tree, ...(plan.origins ?? [])])] : [],
    });
    const omitted = new Set(contents.omitted.map(({ path }) => path));
    return {
      run: run.id,
      output,
      plan: join(output, layout.placeOf(planPath)),
      recipe: run.recipe,
      set: overridesOf(plan),
      files: contents.stored.length + contents.found.length,
      linked: contents.linked,
      omitted: contents.omitted,
      absolute: inputs
        .filter((path) => posix.isAbsolute(path) && !omitted.has(posix.join(path)))
        .map((path) => ({ path, copy: join(output, layout.placeOf(path)) })),
    };
  });
}
