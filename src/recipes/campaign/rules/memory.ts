/** The `memory` section of the report. It follows from shapes and settings alone, and nothing in it is measured. */
import { studentShape } from './derived.js';
import type { CampaignParams } from './params.js';
import { worldSize } from './ranks.js';
import type { CampaignRecord, Dimensions } from './records.js';
import { masterLengths, stateLengths } from './state.js';
import { F32_BYTES, matricesOf, matrixLengths, sum, type Matrix } from './tensors.js';

export const BLOCK_TRITS = 256;
export const BLOCK_CODE_BYTES = 64;

type GeometrySettings = Pick<CampaignParams, 'salt_planes' | 'state_policy' | 'seq_len' | 'engine'>;

/** Returns the sizes of the weights and the optimiser, which do not depend on the window. */
export function stateGeometry(
  matrices: readonly Omit<Matrix, 'name'>[],
  { salt_planes: planes, state_policy: policy, engine }: Omit<GeometrySettings, 'seq_len'>,
): Record<string, number> {
  const lengths = matrices.map(({ rows, cols }) => rows * cols);
  const dense = F32_BYTES * sum(lengths);
  const largest = F32_BYTES * Math.max(...lengths);
  const blocks = sum(matrices.map(({ rows, cols }) => rows * Math.ceil(cols / BLOCK_TRITS)));
  const codes = planes * blocks * BLOCK_CODE_BYTES;
  const scales = planes * sum(matrices.map(({ rows }) => rows)) * F32_BYTES;
  const isResident = policy === 'resident';
  const host = isResident ? 0 : 3 * dense;
  const staging = isResident ? 0 : 6 * largest;
  return {
    packed_parameter_bytes: codes + scales,
    packed_code_bytes: codes,
    packed_scale_bytes: scales,
    dense_parameter_bytes: dense,
    host_optimizer_bytes: host,
    fleet_host_optimizer_bytes: host * worldSize(engine),
    host_adapter_master_bytes: 0,
    logical_host_training_state_bytes: host,
    resident_training_state_bytes: isResident ? 3 * dense + largest : 0,
    optimizer_state_device_fraction: isResident ? 1 : 0,
    peak_optimizer_staging_bytes: staging,
    fleet_peak_optimizer_staging_bytes: staging * worldSize(engine),
  };
}

/** A tied head's gradient is kept until the embedding's is ready, so it coexists with each of the others. */
function peakGradientElements(model: Dimensions): number {
  const [embedding = 0, ...others] = matrixLengths(model);
  return model.tied_head ? embedding + Math.max(...others) : Math.max(embedding, ...others);
}

function activationElements(model: Dimensions, tokens: number): { peak: number; naive: number } {
  const { layers, hidden, heads } = model;
  const queries = heads * model.head_dim;
  const keys = model.kv_heads * model.head_dim;
  const perToken =
    6 * hidden +
    3 * (queries + keys) +
    4 * model.intermediate +
    heads * (5 * model.head_dim + 4 * tokens) +
    (model.qkv_bias ? queries + 2 * keys : 0) +
    (model.qk_norm ? queries + keys : 0);
  const layer = tokens * perToken;
  const residual = tokens * hidden;
  const logits = tokens * model.vocab;
  const interval = Math.ceil(Math.sqrt(layers));
  const segments = Math.floor(layers / interval);
  return {
    peak: Math.max(
      interval * layer + Math.max(1, segments - 1) * residual,
      (layers % interval) * layer + (segments + 1) * residual + logits,
    ),
    naive: layers * layer + 2 * residual + logits,
  };
}

/** Schema 6 describes a fixed reference layout of an absmean student, which is not what either engine allocates. */
export function memoryGeometry(student: Dimensions, settings: GeometrySettings): Record<string, number> {
  const activations = activationElements(student, settings.seq_len);
  return {
    ...stateGeometry(matricesOf(student), settings),
    peak_live_requested_gradient_bytes: F32_BYTES * peakGradientElements(student),
    materialized_gradient_bytes: F32_BYTES * sum(matrixLengths(student)),
    logical_peak_activation_bytes: F32_BYTES * activations.peak,
    logical_naive_activation_bytes: F32_BYTES * activations.naive,
  };
}

/** Schema 7 gives the training state: what a checkpoint stores, and where each rank keeps its copy. */
function stateMemory(
  student: Dimensions,
  params: CampaignParams,
  calibrated?: CampaignRecord<'calibrated'>,
): Record<string, number> {
  const trained = sum(stateLengths(student, params, calibrated));
  const stateBytes = (elements: number) => 3 * F32_BYTES * elements;
  // Offloading moves only the matrices' state. The gains stay on the GPU.
  const offloaded = params.state_policy === 'host-offload' ? sum(masterLengths(student, params)) : 0;
  const onGpu = params.engine?.device === 'cuda' ? trained - offloaded : 0;
  return {
    trained_parameter_count: trained,
    master_bytes: F32_BYTES * trained,
    moment_bytes: 2 * F32_BYTES * trained,
    training_state_bytes: stateBytes(trained),
    gpu_training_state_bytes: stateBytes(onGpu),
    host_training_state_bytes: stateBytes(trained - onGpu),
  };
}

/**
 * The `prepared` record selects the schema, so that a stored run's report keeps its bytes. A block student's
 * figures are upper bounds until it is `calibrated`.
 */
export function memorySummary(
  prepared: Omit<CampaignRecord<'prepared'>, 'memory'>,
  params: CampaignParams,
  calibrated?: CampaignRecord<'calibrated'>,
): Record<string, number> {
  const student = studentShape(prepared);
  return prepared.report_schema === 7
    ? stateMemory(student, params, calibrated)
    : memoryGeometry(student, params);
}
