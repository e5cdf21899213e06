import { TritiumError } from '../../../errors.js';

/** The checks that a merge can fail. docs/merge-audit.md describes each. */
export type Check =
  | 'duplicate_tensor'
  | 'missing_tensor'
  | 'index'
  | 'shape_or_dtype'
  | 'not_finite'
  | 'adapter_mismatch'
  | 'target_not_bf16'
  | 'non_target_changed'
  | 'wrong_update'
  | 'no_update';

/** The files could be read, and are not a faithful merge. Files that cannot be audited are bad input instead. */
export class FailedCheck extends TritiumError {
  constructor(
    readonly check: Check,
    readonly tensor: string,
    /** The rest of a sentence about the tensor. */
    problem: string,
  ) {
    super('altered', `${tensor} ${problem}`);
  }
}
