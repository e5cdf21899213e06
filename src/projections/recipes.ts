import type { FrozenPlan } from '../events/frozen-plan.js';
import type { LedgerEvent } from '../events/vocabulary.js';
import { campaignProjection } from '../recipes/campaign/rules/projection.js';
import { experimentProjection } from '../recipes/experiment/rules/projection.js';

/** One run's events up to a fixed point. */
export interface RunHistory {
  /** The plan in force at that point. */
  readonly plan: FrozenPlan;
  /** The run's folder at that point. */
  readonly folder: string;
  /** A fresh pass in order, in bounded memory. It may be called many times. */
  events(): Iterable<LedgerEvent>;
  /** The parsed JSON of a blob that an event names. */
  blob(digest: string): unknown;
}

/** All that the daemon and `verify` know of a recipe. */
export interface RecipeProjection {
  /** Where the report goes, relative to the run's folder. */
  reportPath(plan: FrozenPlan): string;
  /**
   * The report's text in pieces, or null while there is nothing to report. It is JSON with two-space
   * indents and one value a line, which lets `verify` name an edited field without parsing it whole.
   */
  report(history: RunHistory): Iterable<string> | null;
  /** One line for each way in which the history contradicts itself or its plan. It may end anywhere. */
  validate(history: RunHistory): string[];
  /** The inputs that can be made again from the others, and so may be pruned once the run is over. */
  caches?(plan: FrozenPlan): string[];
}

export const RECIPE_PROJECTIONS: Readonly<Record<string, RecipeProjection>> = {
  campaign: campaignProjection,
  experiment: experimentProjection,
  // An export keeps no records and has no report: its sealed output is all that it says.
  export: { reportPath: () => '', report: () => null, validate: () => [] },
};
