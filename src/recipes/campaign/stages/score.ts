/** The scoring stages. Each window is recorded as it is scored, so none is scored twice. */
import { TritiumError } from '../../../errors.js';
import { packageId } from '../artifact/layout.js';
import { readArtifact } from '../artifact/read.js';
import type { ModelSource } from '../engine/engine.js';
import { modelSource, type Model } from '../model/model.js';
import { scoreWindows } from '../perplexity.js';
import { isGrown, naiveModelIdentity } from '../rules/figures.js';
import type { Evaluation } from '../rules/records.js';
import { readSource } from '../source.js';
import { preparedCorpus } from './corpora.js';
import { recordsIn, type Launch } from './launch.js';
import { untrainedStudent } from './student.js';

interface Subject {
  readonly evaluation: Evaluation;
  readonly identity: string;
  readonly model: Model;
  readonly weights: ModelSource;
  readonly naivePlanes?: number;
}

async function score(launch: Launch, subject: Subject): Promise<void> {
  const { engine, resume } = launch;
  const { evaluation, weights, naivePlanes } = subject;
  const windows = await preparedCorpus(launch, subject.model, 'evaluation_corpus');
  const known = recordsIn(resume, 'window').map((window) => window.negative_log_likelihood);
  launch.progress(known.length, windows.count, 'window');
  const result = await scoreWindows({
    windows,
    known,
    load: () => engine.loadFixed(weights, { naivePlanes }),
    onWindow(index, loss) {
      launch.record('window', { evaluation, index, negative_log_likelihood: loss });
      launch.progress(index + 1, windows.count, 'window');
    },
  });
  launch.record('score', { evaluation, model: subject.identity, ...result });
}

export async function scoreSource(launch: Launch): Promise<void> {
  const { model } = readSource(launch.params);
  const identity = launch.resultOf('prepare', 'prepared').digests.source_model;
  await score(launch, { evaluation: 'source-fp', identity, model, weights: modelSource(model) });
}

export async function scoreGrown(launch: Launch): Promise<void> {
  const prepared = launch.resultOf('prepare', 'prepared');
  if (!isGrown(prepared)) return;
  const { model, student } = readSource(launch.params);
  const identity = prepared.digests.initial_student_model;
  await score(launch, { evaluation: 'grown-fp', identity, model, weights: student });
}

export async function scoreNaive(launch: Launch): Promise<void> {
  const { model, student } = readSource(launch.params);
  const naivePlanes = launch.params.salt_planes;
  const { digests } = launch.resultOf('prepare', 'prepared');
  const identity = naiveModelIdentity(digests.initial_student_model, naivePlanes);
  await score(launch, { evaluation: 'naive-salt-ptq', identity, model, weights: student, naivePlanes });
}

export async function scoreCalibrated(launch: Launch): Promise<void> {
  const source = readSource(launch.params);
  const identity = launch.resultOf('calibrate', 'calibrated').digest;
  const weights = await untrainedStudent(launch, source);
  await score(launch, { evaluation: 'calibrated', identity, model: source.model, weights });
}

export async function scoreArtifact(launch: Launch): Promise<void> {
  const path = launch.params.artifact;
  const identity = launch.resultOf('export', 'artifact').package_id;
  if ((await packageId(path)) !== identity) {
    throw new TritiumError('altered', `artifact ${path} has changed since it was exported; restore it`);
  }
  const model = readArtifact(path);
  await score(launch, { evaluation: 'training-salt-artifact', identity, model, weights: modelSource(model) });
}
