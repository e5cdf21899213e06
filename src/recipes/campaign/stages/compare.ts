/** The `compare` stage: runs the artifact beside its source, on the held-out text and on the general text. */
import { TritiumError } from '../../../errors.js';
import { generalWindows } from '../data/general-text.js';
import type { Windows } from '../data/windows.js';
import { pairFitsGpu } from '../engine/capacity.js';
import type { ModelPair } from '../engine/engine.js';
import { createNativeEngine } from '../engine/native.js';
import { compareWindow } from '../inference/perplexity.js';
import { modelSource, type Model } from '../model/model.js';
import { readTokenizer } from '../model/tokenizer.js';
import type { CampaignRecord, ComparedText } from '../rules/records.js';
import { matrixLengths, sum } from '../rules/tensors.js';
import { exportedModel, scoreCalibrated, scoreGrown, scoreSource } from './score.js';
import { preparedCorpus, type CampaignWorker } from './worker.js';

/** A campaign on token ids needs no tokenizer, so a missing or unusable one only leaves this text out. */
async function readGeneralText(
  { params, prepared }: CampaignWorker,
  model: Model,
): Promise<Windows | undefined> {
  const files = prepared.tokenizer_files && Object.keys(prepared.tokenizer_files);
  try {
    return await generalWindows(model, readTokenizer(params.model_dir, { files }), params.seq_len);
  } catch (error) {
    if (!(error instanceof TritiumError && error.kind === 'input')) throw error;
    console.error(`the general text is not scored: ${error.message}`);
    return undefined;
  }
}

async function readTexts(worker: CampaignWorker, model: Model): Promise<Map<ComparedText, Windows>> {
  const texts = new Map<ComparedText, Windows>();
  if (worker.params.evaluation_corpus !== undefined)
    texts.set('held-out', await preparedCorpus(worker, model, 'evaluation_corpus'));
  const general = await readGeneralText(worker, model);
  return general ? texts.set('general', general) : texts;
}

type Comparison = CampaignRecord<'comparison'>;

/** Returns every window's record, with those of earlier launches. */
async function compareOn(
  worker: CampaignWorker,
  pair: ModelPair,
  texts: Map<ComparedText, Windows>,
): Promise<Comparison[]> {
  const known = worker.records('comparison');
  const total = sum([...texts.values()].map(({ count }) => count));
  for (const [text, windows] of texts) {
    const corpus = `blake3:${windows.digest()}`;
    const earlier = known.filter((record) => record.text === text);
    if (earlier.some((record) => record.corpus !== corpus)) {
      throw new TritiumError(
        'altered',
        `the ${text} text gives other tokens than when this stage began; restore the model's tokenizer`,
      );
    }
    for (let index = earlier.length; index < windows.count; index++) {
      const sums = await compareWindow(pair, windows, index);
      const record = { text, corpus, window_count: windows.count, index, ...sums };
      worker.record('comparison', record);
      worker.progress(known.push(record), total, 'window');
    }
  }
  return known;
}

export async function compare(worker: CampaignWorker): Promise<Comparison[]> {
  const { model: source } = worker.readSource();
  const texts = await readTexts(worker, source);
  const { model } = await exportedModel(worker);
  const weights = sum([model, source].flatMap(({ dimensions }) => matrixLengths(dimensions)));
  const { gpu_model: gpu } = worker.prepared;
  const pair = await (gpu ? worker.engine : createNativeEngine()).loadPair(
    modelSource(model),
    modelSource(source),
    { streamsReference: !pairFitsGpu(gpu, weights) },
  );
  return compareOn(worker, pair, texts).finally(() => pair.close());
}

/** Also makes the scores that have no stage in this plan. The comparison has already run the source. */
export async function compareAndScore(worker: CampaignWorker): Promise<void> {
  const { digests, evaluation_windows: windows } = worker.prepared;
  const losses = (await compare(worker))
    .filter(({ corpus }) => corpus === digests.evaluation_corpus)
    .map((record) => record.source_negative_log_likelihood);
  await scoreSource(worker, losses.slice(0, windows));
  await scoreGrown(worker);
  await scoreCalibrated(worker);
}
