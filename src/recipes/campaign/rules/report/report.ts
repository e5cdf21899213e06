/** Builds the JSON report from events alone. `verify` rebuilds and compares it, so new bytes need a new schema. */
import { bareHex } from '../../../../proofs/chain.js';
import type { RunHistory } from '../../../recipe.js';
import { closenessOn } from '../comparison.js';
import { bareHexes, NAIVE_METHOD, optionalHex, studentShape } from '../derived.js';
import {
  campaignFacts,
  committedSegments,
  completedStep,
  hasStage,
  stageFacts,
  tallyOf,
  type PreparedCampaign,
} from '../facts.js';
import { memorySummary } from '../memory.js';
import type { CampaignParams } from '../params.js';
import { worldSize } from '../ranks.js';
import type { CampaignRecord, ComparedText } from '../records.js';
import { windowPartition } from '../schedule.js';
import { parameterCount } from '../tensors.js';
import { documentPieces, float } from './json-text.js';
import { quantisationSection } from './quantisation.js';
import {
  cudaMemorySegments,
  generatedSection,
  gpuSeconds,
  hardware,
  hardwareEntry,
  scheduleMembers,
  stepLists,
  teacherSection,
} from './training.js';

/** Distinguishes our reports from other programs' reports of the same schema. */
export const REPORT_PRODUCER = 'tritium-ledger';

/** Resolves a path without node:path. The folder has no symlinks in it, so `..` can be resolved textually. */
function absolute(folder: string, path: string): string {
  if (path.startsWith('/')) return path;
  const names = folder.split('/').filter((name) => name !== '');
  for (const name of path.split('/')) {
    if (name === '..') names.pop();
    else names.push(name);
  }
  return `/${names.join('/')}`;
}

function inputHashes({ facts, prepared }: PreparedCampaign): object {
  const { digests } = prepared;
  return {
    campaign_config_file: bareHex(facts.configDigest),
    model_config_file: bareHex(digests.model_config_file),
    source_model: bareHex(digests.source_model),
    initial_student_model: bareHex(digests.initial_student_model),
    corpus_file: optionalHex(digests.corpus_file) ?? null,
    corpus: optionalHex(digests.corpus) ?? null,
    teacher_cache: optionalHex(digests.teacher_cache) ?? null,
    evaluation_corpus_file: optionalHex(digests.evaluation_corpus_file) ?? null,
    evaluation_corpus: bareHex(digests.evaluation_corpus),
    validation_corpus_file: optionalHex(digests.validation_corpus_file),
    validation_corpus: optionalHex(digests.validation_corpus),
    tokenizer_files: prepared.tokenizer_files && bareHexes(prepared.tokenizer_files),
  };
}

function memorySection({ params, facts, prepared }: PreparedCampaign): object {
  const sizes = memorySummary(prepared, params, stageFacts(facts, 'calibrate').calibrated);
  const { optimizer_state_device_fraction: fraction } = sizes;
  return fraction === undefined ? sizes : { ...sizes, optimizer_state_device_fraction: float(fraction) };
}

function artifactSection(
  { history, params }: PreparedCampaign,
  artifact: CampaignRecord<'artifact'>,
): object {
  const { reconstruction_squared_error_sum: squaredError, reconstruction_element_count: elements } = artifact;
  return {
    path: absolute(history.folder, params.artifact),
    package_id: artifact.package_id,
    physical_bytes: artifact.physical_bytes,
    scale_max_abs_error: float(artifact.scale_max_abs_error),
    reconstruction_max_abs_delta: float(artifact.reconstruction_max_abs_delta),
    reconstruction_squared_error_sum: float(squaredError),
    reconstruction_element_count: elements,
    reconstruction_mse: float(squaredError / elements),
  };
}

function evaluationSection(campaign: PreparedCampaign): object | undefined {
  const { history, params, prepared } = campaign;
  const source = tallyOf(campaign, 'source-fp')?.score;
  const grown = tallyOf(campaign, 'grown-fp')?.score;
  const naive = tallyOf(campaign, 'naive-salt-ptq')?.score;
  const trained = tallyOf(campaign, 'training-salt-artifact')?.score;
  if (!source || !trained || (!naive && hasStage(history.plan, 'score-naive'))) return undefined;
  const metrics = (score: CampaignRecord<'score'>) => ({
    negative_log_likelihood: float(score.negative_log_likelihood),
    perplexity: float(score.perplexity),
  });
  const againstSource = (score: CampaignRecord<'score'>) => ({
    ...metrics(score),
    relative_perplexity_delta_percent: float((score.perplexity / source.perplexity - 1) * 100),
  });
  return {
    artifact_package_id: trained.model,
    corpus_path:
      params.evaluation_corpus === undefined ? null : absolute(history.folder, params.evaluation_corpus),
    corpus_file_digest: optionalHex(prepared.digests.evaluation_corpus_file) ?? null,
    corpus_digest: bareHex(prepared.digests.evaluation_corpus),
    seq_len: params.seq_len,
    window_count: prepared.evaluation_windows,
    token_count: trained.token_count,
    source_fp_negative_log_likelihood: float(source.negative_log_likelihood),
    source_fp_perplexity: float(source.perplexity),
    naive_salt_ptq: naive && {
      method: NAIVE_METHOD,
      model_identity: bareHex(naive.model),
      salt_planes: params.salt_planes,
      ...metrics(naive),
    },
    ...againstSource(trained),
    recovery_vs_naive_salt_ptq: naive && float(naive.perplexity / trained.perplexity),
    grown_fp: grown && {
      model_identity: bareHex(grown.model),
      source_parameter_count: parameterCount(prepared.source),
      grown_parameter_count: parameterCount(studentShape(prepared)),
      ...againstSource(grown),
    },
  };
}

/** Only a plan with the `compare` stage has this section. A text is null until all its windows are compared. */
function comparisonSection({ history, facts }: PreparedCampaign): object | undefined {
  if (!hasStage(history.plan, 'compare')) return undefined;
  const { comparisons } = stageFacts(facts, 'compare');
  const textSection = (text: ComparedText): object | null => {
    const [figures, first] = [closenessOn(text, comparisons), comparisons.find((each) => each.text === text)];
    if (!figures || !first) return null;
    const { token_count, ...means } = figures;
    const floats = Object.entries(means).map(([key, value]) => [key, float(value)] as const);
    const corpus = { corpus_digest: bareHex(first.corpus), window_count: first.window_count, token_count };
    return { ...corpus, ...Object.fromEntries(floats) };
  };
  return { held_out: textSection('held-out'), general: textSection('general') };
}

export function campaignReport(history: RunHistory): Iterable<string> | null {
  const facts = campaignFacts(history.events());
  const { prepared } = stageFacts(facts, 'prepare');
  if (!prepared) return null;
  const params = history.plan.params as CampaignParams;
  const campaign = { history, params, facts, prepared };
  const { artifact } = stageFacts(facts, 'export');
  const evaluation = artifact && evaluationSection(campaign);

  return documentPieces({
    schema_version: prepared.report_schema ?? 6,
    producer: REPORT_PRODUCER,
    plan_fingerprint: bareHex(prepared.fingerprint),
    engine: { name: prepared.engine.name, numerics: prepared.engine.numerics },
    state_policy: params.state_policy,
    packed_compute: params.packed_compute,
    world_size: worldSize(params.engine),
    window_partition: windowPartition(params),
    teacher: teacherSection(campaign),
    generated: generatedSection(campaign),
    ...scheduleMembers(campaign),
    hardware: hardware(campaign),
    gpu_seconds: params.engine?.device === 'cuda' ? float(gpuSeconds(campaign)) : undefined,
    input_hashes: inputHashes(campaign),
    completed_step: completedStep(facts),
    resumed_from_step: facts.resumedFromStep,
    configured_steps: params.steps,
    timing_warmup_steps: params.timing_warmup_steps,
    checkpoint_path: history.folder,
    ...stepLists(campaign),
    memory: memorySection(campaign),
    measured_peak_memory_bytes: stageFacts(facts, 'train').segments.reduce(
      (peak, segment) => Math.max(peak, segment.peak_resident_bytes),
      0,
    ),
    cuda_memory_segments: cudaMemorySegments(campaign),
    segments: committedSegments(facts).map((segment) => ({
      attempt: segment.attempt,
      resumed_from_step: segment.resumed_from_step,
      completed_step: segment.completed_step,
      instruction_set: segment.instruction_set,
      threads: segment.threads,
      recompute_activations: segment.recompute_activations,
      peak_resident_bytes: segment.peak_resident_bytes,
      ranks: segment.ranks?.map(({ host, gpu }) => ({ host, gpu: gpu && hardwareEntry(gpu) })),
    })),
    artifact: evaluation ? artifactSection(campaign, artifact) : null,
    evaluation: evaluation ?? null,
    quantisation: quantisationSection(campaign),
    comparison: comparisonSection(campaign),
  });
}
