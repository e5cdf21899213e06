/** What `prepare` learns of a campaign's inputs. */
import { join } from 'node:path';
import { digestFile } from '../../../platform/hashing/digest.js';
import { isFolder } from '../../../platform/run-folder.js';
import { digestOf } from '../../../proofs/chain.js';
import { receiptJson } from '../artifact/layout.js';
import { cacheHeaderFor } from '../cache-writer.js';
import { campaignCorpus } from '../corpus.js';
import type { Findings } from '../fingerprint.js';
import { samplesOf, snapshotCache, type CacheSnapshot } from '../formats/teacher-cache.js';
import { MODEL_CONFIG_FILE } from '../model/config.js';
import { modelDigest } from '../model/digest.js';
import type { Model } from '../model/model.js';
import { TOKENIZER_FILES } from '../model/tokenizer-files.js';
import { readTokenizer } from '../model/tokenizer.js';
import { withoutUndefined } from '../optional-keys.js';
import type { CorpusKey } from '../paths.js';
import type { Source } from '../source.js';
import { checkHeldOut, checkKeptApart, type Windows } from '../windows.js';
import { gpuModelOf } from './hardware.js';
import type { CampaignWorker } from './launch.js';

/** A launch of `prepare`, or a stand-in for one that has not been submitted. */
export interface Examiner extends Pick<CampaignWorker, 'engine' | 'params'> {
  frozenDigest(
    ...input: Parameters<CampaignWorker['frozenDigest']>
  ): Promise<string | undefined> | string | undefined;
}

export interface Corpora {
  readonly training: Windows;
  readonly evaluation: Windows;
  readonly validation?: Windows;
}

export async function readCorpora({ params }: Examiner, model: Model): Promise<Corpora> {
  const training = await campaignCorpus(model, params, 'corpus');
  const evaluation = await campaignCorpus(model, params, 'evaluation_corpus');
  checkHeldOut(training, evaluation, params.evaluation_corpus);
  if (params.validation_corpus === undefined) return { training, evaluation };
  const validation = await campaignCorpus(model, params, 'validation_corpus');
  checkKeptApart(validation, { corpus: training, evaluation_corpus: evaluation }, params.validation_corpus);
  return { training, evaluation, validation };
}

async function corpusDigest(examiner: Examiner, key: CorpusKey): Promise<string> {
  const path = examiner.params[key] ?? '';
  return isFolder(path) ? ((await examiner.frozenDigest(key)) ?? '') : digestFile(path);
}

/** Those that the plan froze, if it froze any. */
async function tokenizerDigests(examiner: Examiner): Promise<Record<string, string> | undefined> {
  const digests: Record<string, string> = {};
  for (const name of TOKENIZER_FILES) {
    if ((await examiner.frozenDigest('model_dir', name)) === undefined) continue;
    digests[name] = await digestFile(join(examiner.params.model_dir, name));
  }
  if (Object.keys(digests).length === 0) return undefined;
  // One that cannot be used must not wait for the export to be found out.
  readTokenizer(examiner.params.model_dir);
  return digests;
}

/** Reads the model and the teacher cache from end to end. */
export async function examine(
  examiner: Examiner,
  { model, growth, student }: Source,
  { training, evaluation, validation }: Corpora,
): Promise<{ findings: Findings; cache?: CacheSnapshot }> {
  const { engine, params } = examiner;
  const { teacher_cache: cachePath } = params;
  const header = cacheHeaderFor(model, training, cachePath === undefined ? undefined : samplesOf(cachePath));
  const cache = cachePath === undefined ? undefined : snapshotCache(cachePath, header);
  const identity = await engine.identify(params.packed_compute);
  const findings: Findings = withoutUndefined({
    engine: { name: identity.name, numerics: identity.numerics },
    gpu_model: gpuModelOf(identity),
    digests: withoutUndefined({
      model_config_file: await digestFile(join(params.model_dir, MODEL_CONFIG_FILE)),
      source_model: `blake3:${header.modelDigest}`,
      initial_student_model: `blake3:${student.widening ? modelDigest(model, student.widening) : header.modelDigest}`,
      corpus_file: await corpusDigest(examiner, 'corpus'),
      corpus: `blake3:${header.corpusDigest}`,
      teacher_cache: cache && `blake3:${cache.digest}`,
      evaluation_corpus_file: await corpusDigest(examiner, 'evaluation_corpus'),
      evaluation_corpus: `blake3:${evaluation.digest()}`,
      growth_receipt: digestOf(receiptJson(growth)),
      validation_corpus_file: validation && (await corpusDigest(examiner, 'validation_corpus')),
      validation_corpus: validation && `blake3:${validation.digest()}`,
    }),
    tokenizer_files: await tokenizerDigests(examiner),
    teacher_samples: header.samples,
    source: model.dimensions,
    student_intermediate: growth.new_width,
    windows: training.count,
    evaluation_windows: evaluation.count,
    validation_windows: validation?.count,
  });
  return { findings, cache };
}
