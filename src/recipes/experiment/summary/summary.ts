/** The last stage: it compares the models on TEST, and states the chain from the frozen plan to the selected model. */
import { fileSha256, readJson, writeFile, writeJson } from '../files.js';
import { checkPinned } from '../frozen.js';
import type { ItemResult } from '../python/process.js';
import type { Pinned } from '../rules/documents.js';
import * as layout from '../rules/layout.js';
import type { Ancestry } from '../stages/merge.js';
import { pinnedModel, sealedSelection } from '../stages/specify.js';
import type { ExperimentWorker } from '../stages/worker.js';
import { summaryMarkdown } from './markdown.js';
import { comparePaired, CONFIDENCE, mean, type Comparison } from './statistics.js';

type Scores = Readonly<Record<layout.Kind, number>>;

const METHOD =
  "Student's paired t interval over items, each averaged over its seeds. It covers the choice of items and the sampling, not the training seed.";

function reportFiles(worker: ExperimentWorker, suite: layout.Suite, kind?: layout.Kind): Pinned[] {
  return worker
    .records('report', suite.stage)
    .filter((report) => kind === undefined || report.kind === kind)
    .map((report) => ({ path: layout.reportPath(suite, report), sha256: report.report_sha256 }));
}

function compareOnTest(worker: ExperimentWorker, kind: layout.Kind, key: 'score' | 'solved'): Comparison {
  const itemScores = (model: 'baseline' | 'candidate'): number[] => {
    const bySeed = reportFiles(worker, layout.suiteOf(model, 'test'), kind).map(
      ({ path }) => (readJson(path) as { results: ItemResult[] }).results,
    );
    return (bySeed[0] ?? []).map((_item, index) =>
      mean(bySeed.map((results) => Number(results[index]?.[key]))),
    );
  };
  return comparePaired(itemScores('baseline'), itemScores('candidate'));
}

function provenance(worker: ExperimentWorker) {
  const { plan, plan_sha256 } = worker.params;
  const { proof_sha256, runtime } = worker.resultOf(layout.PROOF_STAGE, 'qualification');
  const proof = readJson(layout.PROOF_FILE) as { adapter_changed_after_resume: boolean };
  return {
    format: plan.format,
    run: worker.resume.run,
    plan_sha256,
    training_config_sha256: plan.training_config_sha256,
    train_sha256: plan.train_sha256,
    source_sha256: plan.source_sha256,
    resume_qualification_sha256: proof_sha256,
    qualified_runtime_binding: runtime,
    adapter_changed_after_resume: proof.adapter_changed_after_resume,
    checkpoint_ancestry: Object.fromEntries(
      plan.checkpoint_steps.map((step) => [step, readJson(layout.stepFiles(step).ancestry) as Ancestry]),
    ),
    budget_limit_seconds: plan.max_gpu_wall_seconds,
    selection_rule_version: plan.selection.rule_version ?? 1,
    // Plans from 0.1.0 do not name the tritium that prepared them.
    prepared_by: plan.prepared_by ?? null,
    attempts: worker.resume.attempts ?? [],
  };
}

/** Returns summary.json. Users' scripts rely on its keys, so only add to them. */
async function buildSummary(worker: ExperimentWorker) {
  const { plan } = worker.params;
  const selection = sealedSelection(worker);
  const evidence = Object.fromEntries(
    layout.allSuites(worker.params).map((suite) => [suite.name, reportFiles(worker, suite)]),
  );
  for (const report of Object.values(evidence).flat()) await checkPinned('.', report);
  const devScores = (model: layout.Suite['model']) => readJson(layout.suiteOf(model, 'dev').scores) as Scores;

  return {
    status: 'complete',
    release_eligible: false,
    notice: plan.notice,
    // The preregistered digest is `experiment.plan_sha256`.
    plan_sha256: plan.evaluation_plan_sha256,
    selection_sha256: await fileSha256(layout.SELECTION_FILE),
    selected: pinnedModel(worker, 'candidate'),
    selected_step: selection.step,
    dev_acceptance: selection.accepted,
    dev: {
      math_margin: plan.selection.math_margin,
      baseline: devScores('baseline'),
      candidates: selection.candidates.map(({ values, qualifies }) => {
        const step = Number(values.step);
        return { step, ...devScores(step), qualifies };
      }),
    },
    test: {
      confidence: CONFIDENCE,
      method: METHOD,
      agent: compareOnTest(worker, 'agent', 'score'),
      agent_solved: compareOnTest(worker, 'agent', 'solved'),
      math: compareOnTest(worker, 'math', 'score'),
    },
    holdout: { prior_looks: selection.prior_looks, files: worker.resume.holdouts },
    evidence,
    experiment: provenance(worker),
  };
}

export type Summary = Awaited<ReturnType<typeof buildSummary>>;

export async function summarise(worker: ExperimentWorker): Promise<void> {
  const summary = await buildSummary(worker);
  const summary_sha256 = writeJson(layout.SUMMARY_FILE, summary);
  writeFile(layout.SUMMARY_TEXT_FILE, summaryMarkdown(summary));
  const { selected_step, dev_acceptance } = summary;
  worker.record('summary', { selected_step, dev_acceptance, summary_sha256 });
}
