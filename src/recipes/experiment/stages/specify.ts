/** The `specify[SUITE]` and `decision` stages. A specification depends only on the frozen plan and the model. */
import { TritiumError } from '../../../errors.js';
import type { Selection } from '../../../events/selection.js';
import { fileSha256, jsonText, readJson, sha256Of, writeFile, writeJson } from '../files.js';
import type { ExperimentParams, Pinned } from '../rules/documents.js';
import {
  CHOICE_FILE,
  KINDS,
  reportPath,
  SELECTION_FILE,
  SELECTION_STAGE,
  stepFiles,
  type Kind,
  type Suite,
} from '../rules/layout.js';
import type { ExperimentWorker } from './worker.js';

interface EvaluationTarget {
  readonly model: Pinned;
  /** Null on DEV. */
  readonly selection_sha256: string | null;
}

/** Returns one evaluation's specification, and its entry in the suite's manifest, whose `path` is the report's. */
function planEvaluation(
  { plan, protocol }: ExperimentParams,
  suite: Suite,
  { model, selection_sha256 }: EvaluationTarget,
  { kind, seed }: { kind: Kind; seed: number },
) {
  const { split } = suite;
  const spec = {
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
}

export type Evaluation = ReturnType<typeof planEvaluation>;

export function planEvaluations(
  params: ExperimentParams,
  suite: Suite,
  target: EvaluationTarget,
): Evaluation[] {
  return KINDS.flatMap((kind) =>
    params.protocol.seeds[suite.split].map((seed) => planEvaluation(params, suite, target, { kind, seed })),
  );
}

/** Returns the text of each file in the suite's folder of specifications, by path. */
export function specificationFiles(suite: Suite, evaluations: readonly Evaluation[]): Map<string, string> {
  return new Map([
    ...evaluations.map(({ spec, entry }) => [entry.spec_path, jsonText(spec)] as const),
    [`${suite.specifications}/manifest.json`, jsonText(evaluations.map(({ entry }) => entry))],
  ]);
}

export function sealedSelection({ resume }: ExperimentWorker): Selection & { readonly step: number } {
  if (!resume.needs[SELECTION_STAGE]?.outputs.length)
    throw new TritiumError(
      'altered',
      `${resume.stage} may not run before the selection on DEV is sealed; use \`tritium experiment run\``,
    );
  const selection = readJson(CHOICE_FILE) as Selection;
  return { ...selection, step: Number(selection.values.step) };
}

export function pinnedModel(worker: ExperimentWorker, model: Suite['model']): Pinned {
  if (model === 'baseline') return worker.params.protocol.baseline;
  const step = model === 'candidate' ? sealedSelection(worker).step : model;
  return {
    path: stepFiles(step).merged,
    sha256: worker.resultOf(`audit[${step}]`, 'ancestry').merged_sha256,
  };
}

export async function evaluationTarget(worker: ExperimentWorker, suite: Suite): Promise<EvaluationTarget> {
  if (suite.split === 'test') sealedSelection(worker);
  return {
    model: pinnedModel(worker, suite.model),
    selection_sha256: suite.split === 'test' ? await fileSha256(SELECTION_FILE) : null,
  };
}

/** Writes a suite's specifications, before its model is loaded. */
export async function specify(worker: ExperimentWorker, suite: Suite): Promise<void> {
  const evaluations = planEvaluations(worker.params, suite, await evaluationTarget(worker, suite));
  for (const [path, text] of specificationFiles(suite, evaluations)) writeFile(path, text);
}

/** Writes the daemon's choice with the chosen model's digest, in the file that the TEST suites and the summary cite. */
export function decide(worker: ExperimentWorker): void {
  const { step, accepted, ...choice } = sealedSelection(worker);
  writeJson(SELECTION_FILE, {
    selected: pinnedModel(worker, 'candidate'),
    selected_step: step,
    dev_acceptance: accepted,
    plan_sha256: worker.params.plan.evaluation_plan_sha256,
    ...choice,
  });
}
