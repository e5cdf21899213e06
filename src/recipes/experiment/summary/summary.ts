/** The shape of summary.json. Outside scripts rely on these keys: only add to them. */
import type { ResumeFile } from '../../../events/spool.js';
import type { Pinned } from '../rules/documents.js';
import type { Kind } from '../rules/layout.js';
import type { Runtime } from '../rules/records.js';
import type { Ancestry } from '../stages/audit.js';
import type { Comparison } from './statistics.js';

export type Scores = Readonly<Record<Kind, number>>;

export interface Summary {
  readonly status: 'complete';
  readonly release_eligible: false;
  readonly notice: string;
  /** The evaluation plan's. The preregistered digest is `experiment.plan_sha256`. */
  readonly plan_sha256: string;
  readonly selection_sha256: string;
  readonly selected: Pinned;
  readonly selected_step: number;
  readonly dev_acceptance: boolean;
  readonly dev: {
    readonly math_margin: number;
    readonly baseline: Scores;
    readonly candidates: readonly (Scores & { readonly step: number; readonly qualifies: boolean })[];
  };
  readonly test: Readonly<Record<Kind | 'agent_solved', Comparison>> & {
    readonly confidence: number;
    readonly method: string;
  };
  readonly holdout: { readonly prior_looks: number; readonly files: ResumeFile['holdouts'] };
  /** The reports of each suite. */
  readonly evidence: Readonly<Record<string, readonly Pinned[]>>;
  readonly experiment: {
    readonly format: string;
    readonly run: string;
    readonly plan_sha256: string;
    readonly training_config_sha256: string;
    readonly train_sha256: string;
    readonly source_sha256: Readonly<Record<string, string>>;
    readonly resume_qualification_sha256: string;
    readonly qualified_runtime_binding: Runtime;
    readonly adapter_changed_after_resume: boolean;
    readonly checkpoint_ancestry: Readonly<Record<string, Ancestry>>;
    readonly budget_limit_seconds: number;
  };
}
