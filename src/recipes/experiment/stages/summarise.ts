/** The last stage: the TEST differences, and the chain from the frozen plan to the selected model. */
import { fileSha256, readJson, writeFile, writeJson } from '../files.js';
import { checkPinned } from '../frozen.js';
import type { ItemResult } from '../python.js';
import type { Pinned } from '../rules/documents.js';
import * as layout from '../rules/layout.js';
import { summaryMarkdown } from '../summary/markdown.js';
import { comparePaired, CONFIDENCE, mean, type Comparison } from '../summary/statistics.js';
import type { Scores, Summary } from '../summary/summary.js';
import type { Ancestry } from './audit.js';
import { recordsIn, type Launch } from './launch.js';
import { sealedSelection, subjectOf } from './specify.js';

const METHOD =
  "Student's paired t interval over items, each averaged over its seeds. It covers the choice of items and the sampling, not the training seed.";

function reportsOf({ resume }: Launch, suite: layout.Suite, kind?: layout.Kind): Pinned[] {
  return recordsIn(resume.needs[suite.stage], 'report')
    .filter((report) => kind === undefined || report.kind === kind)
    .map((report) => ({ path: layout.reportPath(suite, report), sha256: report.report_sha256 }));
}

function compareOnTest(launch: Launch, kind: layout.Kind, key: 'score' | 'solved'): Comparison {
  const itemScores = (model: 'baseline' | 'candidate'): number[] => {
    const bySeed = reportsOf(launch, layout.suiteOf(model, 'test'), kind).map(
      ({ path }) => (readJson(path) as { results: ItemResult[] }).results,
    );
    return (bySeed[0] ?? []).map((_item, index) =>
      mean(bySeed.map((results) => Number(results[index]?.[key]))),
    );
  };
  return comparePaired(itemScores('baseline'), itemScores('candidate'));
}

function chainOf(launch: Launch): Summary['experiment'] {
  const { plan, plan_sha256 } = launch.params;
  const { proof_sha256, runtime } = launch.resultOf(layout.PROOF_STAGE, 'qualification');
  const proof = readJson(layout.PROOF_FILE) as { adapter_changed_after_resume: boolean };
  return {
    format: plan.format,
    run: launch.resume.run,
    plan_sha256,
    training_config_sha256: plan.training_config_sha256,
    train_sha256: plan.train_sha256,
    source_sha256: plan.source_sha256,
    resume_qualification_sha256: proof_sha256,
    qualified_runtime_binding: runtime,
    adapter_changed_after_resume: proof.adapter_changed_after_resume,
    checkpoint_ancestry: Object.fromEntries(
      plan.checkpoint_steps.map((step) => [step, readJson(layout.filesOfStep(step).ancestry) as Ancestry]),
    ),
    budget_limit_seconds: plan.max_gpu_wall_seconds,
  };
}

export async function summarise(launch: Launch): Promise<void> {
  const { plan } = launch.params;
  const selection = sealedSelection(launch);
  const evidence = Object.fromEntries(
    layout.suitesOf(launch.params).map((suite) => [suite.name, reportsOf(launch, suite)]),
  );
  for (const report of Object.values(evidence).flat()) await checkPinned('.', report);
  const devScores = (model: layout.Suite['model']) => readJson(layout.suiteOf(model, 'dev').scores) as Scores;

  const summary: Summary = {
    status: 'complete',
    release_eligible: false,
    notice: plan.notice,
    plan_sha256: plan.evaluation_plan_sha256,
    selection_sha256: await fileSha256(layout.SELECTION_FILE),
    selected: (await subjectOf(launch, layout.suiteOf('candidate', 'test'))).model,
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
      agent: compareOnTest(launch, 'agent', 'score'),
      agent_solved: compareOnTest(launch, 'agent', 'solved'),
      math: compareOnTest(launch, 'math', 'score'),
    },
    holdout: { prior_looks: selection.prior_looks, files: launch.resume.holdouts },
    evidence,
    experiment: chainOf(launch),
  };
  const summary_sha256 = writeJson(layout.SUMMARY_FILE, summary);
  writeFile(layout.SUMMARY_TEXT_FILE, summaryMarkdown(summary));
  launch.record('summary', {
    selected_step: selection.step,
    dev_acceptance: selection.accepted,
    summary_sha256,
  });
}
