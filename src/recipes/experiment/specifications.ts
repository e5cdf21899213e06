/** A suite's specifications and its manifest. They follow from the frozen plan and the model alone. */
import { jsonText, sha256Of } from './files.js';
import type { Dataset, ExperimentParams, Pinned } from './rules/documents.js';
import { KINDS, reportPath, type Kind, type Suite } from './rules/layout.js';

export interface Subject {
  readonly model: Pinned;
  /** Null on DEV. */
  readonly selection_sha256: string | null;
}

export interface Specification {
  readonly kind: Kind;
  readonly split: Suite['split'];
  readonly model: Pinned;
  readonly dataset: Dataset;
  readonly sampling: { readonly seed: number; readonly temperature: number; readonly max_new_tokens: number };
  readonly [setting: string]: unknown;
}

export interface ManifestEntry {
  readonly kind: Kind;
  readonly seed: number;
  readonly split: Suite['split'];
  readonly plan_sha256: string;
  readonly selection_sha256: string | null;
  readonly spec_path: string;
  readonly spec_sha256: string;
  /** The report's. */
  readonly path: string;
}

export interface Evaluation {
  readonly spec: Specification;
  readonly entry: ManifestEntry;
}

export function evaluationsOf(
  { plan, protocol }: ExperimentParams,
  suite: Suite,
  { model, selection_sha256 }: Subject,
): Evaluation[] {
  const { split } = suite;
  return KINDS.flatMap((kind) =>
    protocol.seeds[split].map((seed) => {
      const spec: Specification = {
        kind,
        split,
        model,
        tokenizer: protocol.tokenizer,
        dataset: protocol.datasets[`${kind}_${split}`],
        sampling: { seed, temperature: protocol.temperature, max_new_tokens: protocol.max_new_tokens[kind] },
        trials: 1,
        batch_size: protocol.batch_size,
        device: protocol.device,
        dtype: protocol.dtype,
        chat_template_sha256: sha256Of(protocol.chat.chat_template),
        chat_template_kwargs: protocol.chat_template_kwargs,
        ...(kind === 'agent' && { max_tool_calling_iterations: protocol.max_tool_calling_iterations }),
      };
      const entry = {
        kind,
        seed,
        split,
        plan_sha256: plan.evaluation_plan_sha256,
        selection_sha256,
        spec_path: `${suite.specifications}/${kind}-${seed}.json`,
        spec_sha256: sha256Of(jsonText(spec)),
        path: reportPath(suite, { kind, seed }),
      };
      return { spec, entry };
    }),
  );
}

/** The text of each file in the suite's folder of specifications, by path. */
export function specificationFiles(suite: Suite, evaluations: readonly Evaluation[]): Map<string, string> {
  return new Map([
    ...evaluations.map(({ spec, entry }) => [entry.spec_path, jsonText(spec)] as const),
    [`${suite.specifications}/manifest.json`, jsonText(evaluations.map(({ entry }) => entry))],
  ]);
}
