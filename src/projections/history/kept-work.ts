/** Which part of a stage's work came from which code, as `verify`, `audit why` and attestations state it. */
import type { Command } from '../../events/frozen-plan.js';
import type { FileDigest } from '../../events/values.js';
import type { RunState, StageState } from '../run/state.js';

/** Outside scripts rely on these keys: only add to them. */
export interface KeptWork {
  readonly stage: string;
  /** The reason of the amendment that kept it. */
  readonly reason: string;
  /** Whether the stage had finished. If not, `step` is that of its last checkpoint. */
  readonly finished: boolean;
  readonly step: number | null;
  readonly launches: number;
  /** The plan, code and inputs that produced the work. */
  readonly plan: string;
  readonly source: FileDigest;
  readonly command: Command;
  readonly inputs: FileDigest[];
  readonly needed: readonly FileDigest[];
  /** The files that changed while the stage ran, so that some work came from content that the ledger lacks. */
  readonly changed: readonly string[];
  /** Why its outputs may be incomplete, if they were accepted in spite of that. */
  readonly doubt?: string;
}

export function keptWorkOf(run: RunState, { name, parts }: StageState): KeptWork[] {
  return parts.map(
    ({ amendment, finished, step, launches, plan, source, command, inputs, needed, changed, doubt }) => ({
      stage: name,
      reason: run.amendments[amendment] ?? '',
      finished,
      step,
      launches,
      plan,
      source,
      command,
      inputs: inputs.map(({ path, digest }) => ({ path, digest })),
      needed,
      changed,
      ...(doubt !== undefined && { doubt }),
    }),
  );
}
