/** Inspects a campaign's inputs, and fingerprints everything that determines the artifact's bytes. */
import { join } from 'node:path';
import { canonicalJson } from '../../../events/canonical.js';
import { digestFile } from '../../../platform/hashing/digest.js';
import { isFolder } from '../../../platform/run-folder.js';
import { bareHex, blake3Hex, digestOf } from '../../../proofs/chain.js';
import { CORPUS_KEYS, entriesAt, type CorpusKey } from '../config/paths.js';
import { SIDECAR_FORMAT } from '../config/run-folder.js';
import { campaignCorpus, isTextCorpus, readAsCached } from '../data/corpus.js';
import { buildCacheHeader } from '../data/teacher-cache.js';
import { checkDisjoint, type Corpora } from '../data/windows.js';
import { plannedParts } from '../engine/capacity.js';
import { chooseStepLayout } from '../engine/step-layout.js';
import { receiptJson } from '../formats/artifact/layout.js';
import { readSampleSettings, snapshotCache, type CacheSnapshot } from '../formats/teacher-cache.js';
import { MODEL_CONFIG_FILE } from '../model/config.js';
import { modelDigest } from '../model/digest.js';
import type { SourceModel } from '../model/folder.js';
import type { GrowthReceipt } from '../model/growth.js';
import { hubModelAt } from '../model/hub/names.js';
import type { Model } from '../model/model.js';
import { TOKENIZER_VERSION, tokenizerFilesIn } from '../model/tokenizer-files.js';
import { readTokenizer, type TokenizerChoice } from '../model/tokenizer.js';
import { bareHexes, optionalHex, studentShape } from '../rules/derived.js';
import { withoutUndefined, type CampaignParams } from '../rules/params.js';
import { worldSize } from '../rules/ranks.js';
import type { CampaignRecord } from '../rules/records.js';
import { windowPartition } from '../rules/schedule.js';
import { matricesOf } from '../rules/tensors.js';
import { corpusOrDefault, gpuModelOf, type CampaignWorker } from './worker.js';

type InputSummary = Omit<CampaignRecord<'prepared'>, 'fingerprint' | 'report_schema' | 'memory'>;

/** Builds campaign-plan.json. It omits time, location, budget and machine, so a campaign can move or run longer. */
export function planSidecar(
  params: CampaignParams,
  summary: InputSummary,
  growth: GrowthReceipt,
): { readonly fingerprint: string } {
  const { digests } = summary;
  const { lr, beta1, beta2, eps, weight_decay } = params.adam;
  const ranks = worldSize(params.engine);
  const plan = {
    format: SIDECAR_FORMAT,
    engine: summary.engine,
    gpu_models: summary.gpu_model ? Array.from({ length: ranks }, () => summary.gpu_model) : [],
    model_config_file_digest: bareHex(digests.model_config_file),
    source_model_digest: bareHex(digests.source_model),
    initial_student_digest: bareHex(digests.initial_student_model),
    corpus_digest: optionalHex(digests.corpus) ?? null,
    corpus_file_digest: optionalHex(digests.corpus_file) ?? null,
    teacher_cache_digest: optionalHex(digests.teacher_cache) ?? null,
    evaluation_corpus_path: params.from_config.evaluation_corpus ?? null,
    evaluation_corpus_digest: bareHex(digests.evaluation_corpus),
    evaluation_corpus_file_digest: optionalHex(digests.evaluation_corpus_file) ?? null,
    evaluation_windows: summary.evaluation_windows,
    artifact_path: params.from_config.artifact,
    growth,
    seq_len: params.seq_len,
    windows: summary.windows,
    total_steps: params.steps,
    salt_planes: params.salt_planes,
    state_policy: params.state_policy,
    packed_compute: params.packed_compute,
    world_size: ranks,
    window_partition: windowPartition(params),
    adam_f32_bits: [...new Uint32Array(Float32Array.of(lr, beta1, beta2, eps, weight_decay).buffer)],
    activation_checkpoint_policy: `sqrt_depth:${summary.source.layers}`,
    checkpoint_every: params.checkpoint_every,
    timing_warmup_steps: params.timing_warmup_steps,
    checkpoint_shards: params.checkpoint_shards,
    parameters: matricesOf(studentShape(summary)),
    ...withoutUndefined({
      step_layout: summary.step_layout,
      teacher_samples: summary.teacher_samples,
      quantiser: params.quantiser,
      generated: params.generated,
      schedule: params.schedule,
      clip_norm: params.clip_norm,
      windows_per_step: params.windows_per_step,
      shuffle_seed: params.shuffle_seed,
      validation_corpus_digest: optionalHex(digests.validation_corpus),
      validation_corpus_file_digest: optionalHex(digests.validation_corpus_file),
      validate_every: params.validate_every,
      tokenizer_file_digests: summary.tokenizer_files && bareHexes(summary.tokenizer_files),
    }),
  };
  // RFC 8785 cannot hold a u64.
  const hashed = canonicalJson({ ...plan, growth: { ...growth, seed: String(growth.seed) } });
  return { fingerprint: blake3Hex(hashed), ...plan };
}

/** The worker of `prepare`, or a stand-in for it before the run is submitted. */
export interface InspectionContext extends Pick<CampaignWorker, 'engine' | 'params'> {
  frozenDigest(key: CorpusKey | 'model_dir', name?: string): Promise<string | undefined> | string | undefined;
}

/** Returns the names of the tokenizer files that the plan froze, if any. */
async function frozenTokenizerFiles(context: InspectionContext): Promise<string[]> {
  const frozen = [];
  for (const name of tokenizerFilesIn(context.params.model_dir)) {
    if ((await context.frozenDigest('model_dir', name)) !== undefined) frozen.push(name);
  }
  return frozen;
}

interface TokenisedCorpora extends Corpora {
  /** Undefined if every corpus is token ids, and the teacher writes none. */
  readonly tokenizer?: TokenizerChoice;
}

export async function readCorpora(context: InspectionContext, model: Model): Promise<TokenisedCorpora> {
  const { params } = context;
  const { windows: training, tokenizer } = await readAsCached(
    (choice) => corpusOrDefault(model, params, 'corpus', choice),
    { version: TOKENIZER_VERSION, files: await frozenTokenizerFiles(context) },
    params.teacher_cache === undefined ? [] : [params.teacher_cache],
  );
  const evaluation = await corpusOrDefault(model, params, 'evaluation_corpus', tokenizer);
  const validation = params.validation_corpus
    ? await campaignCorpus(model, params, 'validation_corpus', tokenizer)
    : undefined;
  checkDisjoint({ training, evaluation, validation }, params);
  const hasText =
    params.generated !== undefined ||
    entriesAt(params, CORPUS_KEYS).some(([, path]) => isTextCorpus(path, params.text_field));
  return { training, evaluation, validation, tokenizer: hasText ? tokenizer : undefined };
}

async function corpusDigest(context: InspectionContext, key: CorpusKey): Promise<string | undefined> {
  const path = context.params[key];
  if (path === undefined) return undefined;
  return isFolder(path) ? ((await context.frozenDigest(key)) ?? '') : digestFile(path);
}

/** Returns the digests of the tokenizer files that the plan froze, if any. */
async function tokenizerDigests(context: InspectionContext): Promise<Record<string, string> | undefined> {
  const folder = context.params.model_dir;
  const files = await frozenTokenizerFiles(context);
  if (files.length === 0) return undefined;
  const digests: Record<string, string> = {};
  for (const name of files) digests[name] = await digestFile(join(folder, name));
  // Load it now, so that an unusable tokenizer fails here rather than at the export.
  readTokenizer(folder, { files });
  return digests;
}

/** Computes the inputs' digests and sizes. This reads the whole model and the whole teacher cache. */
export async function inspectInputs(
  context: InspectionContext,
  source: SourceModel,
  { training, evaluation, validation, tokenizer }: TokenisedCorpora,
): Promise<{ summary: InputSummary; cache?: CacheSnapshot }> {
  const { engine, params } = context;
  const { model, growth, student } = source;
  const { teacher_cache: cachePath } = params;
  const samples = cachePath === undefined ? undefined : readSampleSettings(cachePath);
  const header = buildCacheHeader(model, training, samples);
  const cache = cachePath === undefined ? undefined : snapshotCache(cachePath, header);
  const parts = plannedParts(source, params, samples);
  const identity = await engine.identify(params.packed_compute);
  const summary: InputSummary = withoutUndefined({
    engine: { name: identity.name, numerics: identity.numerics },
    gpu_model: gpuModelOf(identity),
    step_layout: await chooseStepLayout(engine, parts, params, worldSize(params.engine)),
    hub_model: hubModelAt(params.model_dir),
    digests: withoutUndefined({
      model_config_file: await digestFile(join(params.model_dir, MODEL_CONFIG_FILE)),
      source_model: `blake3:${header.modelDigest}`,
      initial_student_model: `blake3:${student.widening ? modelDigest(model, student.widening) : header.modelDigest}`,
      corpus_file: await corpusDigest(context, 'corpus'),
      corpus: params.corpus && `blake3:${header.corpusDigest}`,
      teacher_cache: cache && `blake3:${cache.digest}`,
      evaluation_corpus_file: await corpusDigest(context, 'evaluation_corpus'),
      evaluation_corpus: `blake3:${evaluation.digest()}`,
      growth_receipt: digestOf(receiptJson(growth)),
      validation_corpus_file: await corpusDigest(context, 'validation_corpus'),
      validation_corpus: validation && `blake3:${validation.digest()}`,
    }),
    tokenizer_files: await tokenizerDigests(context),
    tokenizer_version: tokenizer?.version === 1 ? undefined : tokenizer?.version,
    teacher_samples: header.samples,
    source: model.dimensions,
    student_intermediate: growth.new_width,
    windows: training.count,
    evaluation_windows: evaluation.count,
    validation_windows: validation?.count,
  });
  return { summary, cache };
}
