import type { Verification } from '../../audit/findings.js';
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { Chronicle } from '../../projections/history/chronicle.js';
import type { Curve } from '../../projections/history/metrics/curves.js';
import type { RunState } from '../../projections/run/state.js';
import type { RunStatus } from '../../projections/status.js';
import type { RecipeView } from '../../recipes/recipe.js';

/** All that a page shows of one run. */
export interface ReportedRun {
  /** The run's name, made distinct from the others on the page. */
  readonly label: string;
  readonly run: RunState;
  readonly plan: FrozenPlan;
  readonly status: RunStatus;
  readonly chronicle: Chronicle;
  /** By the name of their metric. */
  readonly curves: ReadonlyMap<string, readonly Curve[]>;
  readonly verification: Verification;
  /** The ends of failed launches' logs, by launch, or why the page has none. */
  readonly logs: ReadonlyMap<number, string | undefined> | string;
  /** The view of the run's recipe, if it has one. */
  readonly view: RecipeView | undefined;
  /** Reads a small sealed output, if it is at hand. The caller must check its digest. */
  readonly readOutput: (path: string) => Buffer | undefined;
}
