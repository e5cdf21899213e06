/** The `evaluate[SUITE]` stages. All checks come before the model is loaded, and no recorded report is made again. */
import { existsSync, readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { moveToRecovery, newRecoveryPath } from '../../../evidence/recovery-folder.js';
import { readTextIfPresent } from '../../../platform/files/durable.js';
import { readUserText } from '../../../platform/files/text.js';
import { altered, readJsonLines, writeJson } from '../files.js';
import { checkPinned } from '../frozen.js';
import { parseProblems } from '../math-data.js';
import type { ItemResult } from '../python/process.js';
import { PROOF_STAGE, reportPath, type Suite } from '../rules/layout.js';
import type { ExperimentRecord, Runtime } from '../rules/records.js';
import { meanScore } from '../rules/results.js';
import { checkRuntime } from './checkpoints.js';
import { evaluationTarget, planEvaluations, specificationFiles, type Evaluation } from './specify.js';
import type { ExperimentWorker } from './worker.js';

type ReportRecord = ExperimentRecord<'report'>;

interface Pending extends Evaluation {
  readonly items: readonly { readonly id: string }[];
  readonly results: ItemResult[];
}

async function loadItems(evaluation: Evaluation): Promise<Pending> {
  const { kind, dataset } = evaluation.spec;
  await checkPinned('.', dataset);
  const items =
    kind === 'agent'
      ? (readJsonLines(dataset.path) as Pending['items'])
      : parseProblems(readUserText(dataset.path, 'math problems'), dataset.path);
  return { ...evaluation, items: items.slice(0, dataset.count), results: [] };
}

/** Returns the reports of earlier launches, and moves everything else in the suite's folder to recovery/. */
async function finishedReports(worker: ExperimentWorker, suite: Suite): Promise<ReportRecord[]> {
  const reports = worker.records('report');
  for (const report of reports)
    await checkPinned('.', { path: reportPath(suite, report), sha256: report.report_sha256 });
  const kept = new Set(reports.map((report) => dirname(reportPath(suite, report))));
  for (const name of existsSync(suite.evaluations) ? readdirSync(suite.evaluations) : []) {
    const path = join(suite.evaluations, name);
    if (!kept.has(path)) moveToRecovery('.', path, newRecoveryPath('.', path, Date.now()));
  }
  return reports;
}

function writeReport({ spec, entry, items, results }: Pending, runtime: Runtime): ReportRecord {
  if (String(results.map(({ id }) => id)) !== String(items.map(({ id }) => id)))
    throw new TritiumError(
      'stage',
      `the evaluator scored other items than those of ${spec.dataset.path}; see \`tritium doctor\``,
    );
  const { kind, seed, split, spec_sha256, selection_sha256 } = entry;
  const count = results.length;
  const total = results.reduce((sum, { score }) => sum + score, 0);
  const header = { kind, seed, split, spec_sha256, selection_sha256, model: spec.model, runtime };
  const solved = results.filter((result) => result.solved).length;
  const report_sha256 = writeJson(entry.path, { ...header, count, solved, score: total / count, results });
  return { kind, seed, model_sha256: spec.model.sha256, report_sha256, count, total, runtime };
}

async function* runEvaluator(
  worker: ExperimentWorker,
  model: string,
  pending: readonly Pending[],
): AsyncGenerator<ReportRecord> {
  const { tokenizer, chat, chat_template_kwargs, device, dtype } = worker.params.protocol;
  const evaluations = pending.map(({ spec, items }) => ({ spec, items }));
  const job = { model, tokenizer: tokenizer.path, chat, chat_template_kwargs, device, dtype, evaluations };
  const total = pending.flatMap(({ items }) => items).length;
  let done = 0;
  // Another runtime samples other tokens, so every model is scored on the same one.
  const { runtime } = worker.resultOf(PROOF_STAGE, 'qualification');
  for await (const message of worker.python('evaluate', job)) {
    if (message.type === 'runtime') checkRuntime(runtime, message.runtime);
    const evaluation = message.type === 'results' && pending[message.evaluation];
    if (!evaluation) continue;
    evaluation.results.push(...message.results);
    worker.emit({ type: 'progress', done: (done += message.results.length), total, unit: 'item' });
    if (evaluation.results.length >= evaluation.items.length) yield writeReport(evaluation, runtime);
  }
  if (done !== total)
    throw new TritiumError('stage', `the evaluator scored ${done} of ${total} items; continue with --resume`);
}

export async function evaluate(worker: ExperimentWorker, suite: Suite): Promise<void> {
  const target = await evaluationTarget(worker, suite);
  const evaluations = planEvaluations(worker.params, suite, target);
  for (const [path, text] of specificationFiles(suite, evaluations))
    if (readTextIfPresent(path) !== text) throw altered(`${path} does not follow from the frozen plan`);
  await checkPinned('.', target.model);
  const reports = await finishedReports(worker, suite);

  const pending = [];
  for (const evaluation of evaluations.slice(reports.length)) pending.push(await loadItems(evaluation));
  for await (const report of pending.length > 0 ? runEvaluator(worker, target.model.path, pending) : []) {
    worker.record('report', report);
    reports.push(report);
  }
  const scores = { agent: meanScore(reports, 'agent'), math: meanScore(reports, 'math') };
  writeJson(suite.scores, scores);
  worker.emit({ type: 'metric', values: scores });
}
