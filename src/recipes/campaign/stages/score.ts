/** The scoring stages. Each window is recorded as it is scored, so none is scored twice. */
import { TritiumError } from '../../../errors.js';
import type { ModelSource } from '../engine/engine.js';
import { packageId } from '../formats/artifact/layout.js';
import { readArtifact } from '../formats/artifact/read.js';
import { scoreWindows } from '../inference/perplexity.js';
import { modelSource, type Model } from '../model/model.js';
import { isGrown, naiveModelIdentity } from '../rules/derived.js';
import type { Evaluation } from '../rules/records.js';
import { untrainedStudent } from './checkpoints.js';
import { preparedCorpus, type CampaignWorker } from './worker.js';

interface ScoredModel {
  readonly evaluation: Evaluation;
  readonly identity: string;
  readonly model: Model;
  readonly weights: ModelSource;
  readonly naivePlanes?: number;
  /** Each window's loss, as far as this stage has already computed them. */
  readonly computed?: readonly number[];
}

async function score(worker: CampaignWorker, scored: ScoredModel): Promise<void> {
  const { evaluation, weights, naivePlanes, computed } = scored;
  const isOwn = (record: { evaluation: Evaluation }) => record.evaluation === evaluation;
  if (worker.records('score').some(isOwn)) return;
  const windows = await preparedCorpus(worker, scored.model, 'evaluation_corpus');
  const record = (index: number, loss: number) =>
    worker.record('window', { evaluation, index, negative_log_likelihood: loss });
  const known = worker
    .records('window')
    .filter(isOwn)
    .map((window) => window.negative_log_likelihood);
  for (const loss of computed?.slice(known.length) ?? []) record(known.push(loss) - 1, loss);
  worker.progress(known.length, windows.count, 'window');
  const result = await scoreWindows({
    windows,
    known,
    load: () => worker.engine.loadFixed(weights, { naivePlanes }),
    onWindow(index, loss) {
      record(index, loss);
      worker.progress(index + 1, windows.count, 'window');
    },
  });
  worker.record('score', { evaluation, model: scored.identity, ...result });
}

export async function scoreSource(worker: CampaignWorker, computed?: readonly number[]): Promise<void> {
  const { model } = worker.readSource();
  const identity = worker.prepared.digests.source_model;
  await score(worker, { evaluation: 'source-fp', identity, model, weights: modelSource(model), computed });
}

export async function scoreGrown(worker: CampaignWorker): Promise<void> {
  const { prepared } = worker;
  if (!isGrown(prepared)) return;
  const { model, student } = worker.readSource();
  const identity = prepared.digests.initial_student_model;
  await score(worker, { evaluation: 'grown-fp', identity, model, weights: student });
}

export async function scoreNaive(worker: CampaignWorker): Promise<void> {
  const { model, student } = worker.readSource();
  const naivePlanes = worker.params.salt_planes;
  const identity = naiveModelIdentity(worker.prepared.digests.initial_student_model, naivePlanes);
  await score(worker, { evaluation: 'naive-salt-ptq', identity, model, weights: student, naivePlanes });
}

export async function scoreCalibrated(worker: CampaignWorker): Promise<void> {
  const source = worker.readSource();
  const identity = worker.resultOf('calibrate', 'calibrated').digest;
  const weights = await untrainedStudent(worker, source);
  await score(worker, { evaluation: 'calibrated', identity, model: source.model, weights });
}

/** Opens the artifact, if it still has the bytes that `export` recorded. */
export async function exportedModel(worker: CampaignWorker): Promise<{ identity: string; model: Model }> {
  const path = worker.params.artifact;
  const identity = worker.resultOf('export', 'artifact').package_id;
  if ((await packageId(path)) !== identity) {
    throw new TritiumError('altered', `artifact ${path} has changed since it was exported; restore it`);
  }
  return { identity, model: readArtifact(path, process.cwd()) };
}

export async function scoreArtifact(worker: CampaignWorker): Promise<void> {
  const { identity, model } = await exportedModel(worker);
  await score(worker, { evaluation: 'training-salt-artifact', identity, model, weights: modelSource(model) });
}
