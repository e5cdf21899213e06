/** Runs a suite. Every check comes before the model is loaded, and a report that the ledger holds is never made again. */
import { existsSync, readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { moveToRecovery, recoveryPlace } from '../../../evidence/recovery-folder.js';
import { readTextIfPresent } from '../../../platform/files/durable.js';
import { readUserText } from '../../../platform/files/text.js';
import { checkRuntime } from '../equivalence.js';
import { altered, readJsonLines, writeJson } from '../files.js';
import { checkPinned } from '../frozen.js';
import { parseProblems } from '../math-data.js';
import type { ItemResult } from '../python.js';
import { meanScore, PROOF_STAGE, reportPath, type Suite } from '../rules/layout.js';
import type { ExperimentRecord, Runtime } from '../rules/records.js';
import { evaluationsOf, specificationFiles, type Evaluation } from '../specifications.js';
import { recordsIn, type Launch } from './launch.js';
import { subjectOf } from './specify.js';

type ReportRecord = ExperimentRecord<'report'>;

interface Pending extends Evaluation {
  readonly items: readonly { readonly id: string }[];
  readonly results: ItemResult[];
}

async function pendingOf(evaluation: Evaluation): Promise<Pending> {
  const { kind, dataset } = evaluation.spec;
  await checkPinned('.', dataset);
  const items =
    kind === 'agent'
      ? (readJsonLines(dataset.path) as Pending['items'])
      : parseProblems(readUserText(dataset.path, 'math problems'), dataset.path);
  return { ...evaluation, items: items.slice(0, dataset.count), results: [] };
}

/** The reports of earlier launches. Whatever else is in the suite's folder goes to recovery/. */
async function finishedReports(launch: Launch, suite: Suite): Promise<ReportRecord[]> {
  const reports = recordsIn(launch.resume, 'report');
  for (const report of reports)
    await checkPinned('.', { path: reportPath(suite, report), sha256: report.report_sha256 });
  const kept = new Set(reports.map((report) => dirname(reportPath(suite, report))));
  for (const name of existsSync(suite.evaluations) ? readdirSync(suite.evaluations) : []) {
    const path = join(suite.evaluations, name);
    if (!kept.has(path)) moveToRecovery('.', path, recoveryPlace('.', path, Date.now()));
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

async function* newReports(
  launch: Launch,
  model: string,
  pending: readonly Pending[],
): AsyncGenerator<ReportRecord> {
  const { tokenizer, chat, chat_template_kwargs, device, dtype } = launch.params.protocol;
  const evaluations = pending.map(({ spec, items }) => ({ spec, items }));
  const job = { model, tokenizer: tokenizer.path, chat, chat_template_kwargs, device, dtype, evaluations };
  const total = pending.flatMap(({ items }) => items).length;
  let done = 0;
  // Another runtime samples other tokens, so every model is scored on the same one.
  const { runtime } = launch.resultOf(PROOF_STAGE, 'qualification');
  for await (const message of launch.python('evaluate', job)) {
    if (message.type === 'runtime') checkRuntime(runtime, message.runtime);
    const evaluation = message.type === 'results' && pending[message.evaluation];
    if (!evaluation) continue;
    evaluation.results.push(...message.results);
    launch.say({ type: 'progress', done: (done += message.results.length), total, unit: 'item' });
    if (evaluation.results.length >= evaluation.items.length) yield writeReport(evaluation, runtime);
  }
  if (done !== total)
    throw new TritiumError('stage', `the evaluator scored ${done} of ${total} items; go on with --resume`);
}

export async function evaluate(launch: Launch, suite: Suite): Promise<void> {
  const subject = await subjectOf(launch, suite);
  const evaluations = evaluationsOf(launch.params, suite, subject);
  for (const [path, text] of specificationFiles(suite, evaluations))
    if (readTextIfPresent(path) !== text) throw altered(`${path} does not follow from the frozen plan`);
  await checkPinned('.', subject.model);
  const reports = await finishedReports(launch, suite);

  const pending = [];
  for (const evaluation of evaluations.slice(reports.length)) pending.push(await pendingOf(evaluation));
  for await (const report of pending.length > 0 ? newReports(launch, subject.model.path, pending) : []) {
    launch.record('report', report);
    reports.push(report);
  }
  const scores = { agent: meanScore(reports, 'agent'), math: meanScore(reports, 'math') };
  writeJson(suite.scores, scores);
  launch.say({ type: 'metric', values: scores });
}
