/** Which part of a stage's work came from which code, as `verify`, `audit why` and attestations state it. */
import type { FileDigest } from '../../events/values.js';
import type { KeptPart, RunState, StageState } from '../run/state.js';

/** Outside scripts rely on these keys: only add to them. Any `changed` file means content that the ledger lacks. */
export interface KeptWork extends Pick<
  KeptPart,
  'finished' | 'step' | 'launches' | 'plan' | 'source' | 'command' | 'needed' | 'changed' | 'doubt'
> {
  readonly stage: string;
  /** The reason of the amendment that kept it. */
  readonly reason: string;
  readonly inputs: FileDigest[];
}

export function keptWorkOf(run: RunState, { name, parts }: StageState): KeptWork[] {
  return parts.map((part) => ({
    stage: name,
    reason: run.amendments[part.amendment] ?? '',
    finished: part.finished,
    step: part.step,
    launches: part.launches,
    plan: part.plan,
    source: part.source,
    command: part.command,
    inputs: part.inputs.map(({ path, digest }) => ({ path, digest })),
    needed: part.needed,
    changed: part.changed,
    ...(part.doubt !== undefined && { doubt: part.doubt }),
  }));
}
