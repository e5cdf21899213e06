/** A frozen rule for choosing among candidates, and the file in which the choice is sealed. */
import { z } from 'zod';
import { text, type FileDigest } from './values.js';

/** The scores of all candidates must fit in one event. */
export const MAX_CANDIDATES = 1000;

/** The launch of a `select` stage does nothing: the daemon makes the choice when it seals the stage. */
export const SELECT_COMMAND = ':';

/** One number in a JSON file that `stage` has sealed, alone or inside a folder. */
const metric = z.strictObject({ stage: text, path: text, keys: z.array(z.string()) });
export type MetricSource = z.infer<typeof metric>;

const candidate = z.strictObject({
  name: text.max(1000),
  /** What later stages get for `{{SELECT.KEY}}`. */
  values: z.record(z.string(), z.string()),
  score: metric,
  second: metric.nullable(),
});
export type Candidate = z.infer<typeof candidate>;

export const frozenSelect = z.strictObject({
  goal: z.enum(['highest', 'lowest']),
  candidates: z.array(candidate).min(1).max(MAX_CANDIDATES),
  /** A candidate qualifies if its second metric is at most `margin` to that side of the baseline. */
  provided: z
    .strictObject({ baseline: metric, side: z.enum(['below', 'above']), margin: z.number().nonnegative() })
    .nullable(),
});
export type FrozenSelect = z.infer<typeof frozenSelect>;

/** The output of a `select` stage. A metric that was not a finite number is null. */
export interface Selection {
  readonly version: 1;
  readonly chosen: string;
  readonly values: Candidate['values'];
  readonly score: number;
  /** False when no candidate qualified, so that the best score was taken regardless. */
  readonly accepted: boolean;
  readonly baseline: number | null;
  /** How often the ledger had seen the plan's holdouts by then. */
  readonly prior_looks: number;
  readonly candidates: readonly {
    readonly name: string;
    readonly values: Candidate['values'];
    readonly score: number | null;
    readonly second: number | null;
    readonly qualifies: boolean;
  }[];
  readonly evidence: readonly FileDigest[];
}

export interface LookCount {
  /** Launches that were given it as a holdout. */
  readonly looks: number;
  readonly runs: number;
  /** The number of distinct selections that those launches followed. Above 1, somebody chose again after looking. */
  readonly selections: number;
}
