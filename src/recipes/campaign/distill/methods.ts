/** The texts and settings of a new campaign: what the command names, and the defaults for the rest. */
import type { Model } from '../model/model.js';
import { defaultBlockBits } from '../rules/blocks/sizes.js';
import { bitsForPlanes, bitsPerWeight } from '../rules/ladder.js';
import type { QuantiserKind } from '../rules/params.js';
import { generatedTurns } from '../rules/schedule.js';
import { parameterCount } from '../rules/tensors.js';
import {
  ABSMEAN_DEFAULTS,
  CALIBRATED_DEFAULTS as DEFAULTS,
  DEFAULT_LADDER_BITS,
  MAX_GENERATED_TOKENS,
  RATES,
  SCHEDULES,
  TEXT_ONLY_LADDER_RATES,
  TEXT_ONLY_SCHEDULE,
  TEXT_SHARE,
  type Device,
  type Schedule,
  type TeacherKind,
} from './defaults.js';
import { impliedShare, namedQuantiser, type DistillRequest } from './request.js';
import { absmeanTexts, sampledTexts, type Texts } from './texts.js';

export interface Method {
  readonly texts: Texts;
  readonly teacher: TeacherKind;
  /** The config's keys, but for the paths, the teacher and the engine. */
  readonly settings: Readonly<Record<string, unknown>>;
}

/** What the defaults depend on, besides the command and the model. */
export interface Circumstances {
  readonly device: Device;
  /** Set if training the codes does not fit in memory. */
  readonly freezesCodes?: boolean;
}

function firstRow<Row>(table: readonly Row[], applies: (row: Row) => boolean): Row {
  const row = table.find(applies);
  if (row === undefined) throw new RangeError('the table of defaults has no row for this campaign');
  return row;
}

export function defaultSchedule({ dimensions }: Model, device: Device, kind: QuantiserKind): Schedule {
  return firstRow(
    SCHEDULES,
    (row) =>
      row.device === device && (row.kind ?? kind) === kind && parameterCount(dimensions) <= row.maxParameters,
  );
}

/** Returns how many windows the teacher writes for its `share` of the `turns` that training takes. */
export function windowsToWrite(turns: number, share: number, schedule: Schedule, seqLen: number): number {
  const wanted = Math.ceil(generatedTurns(turns, share) / schedule.passes);
  const most = Math.floor(MAX_GENERATED_TOKENS / Math.max(seqLen, DEFAULTS.seqLen));
  return Math.max(1, Math.min(wanted, most));
}

export function defaultCheckpointInterval(steps: number, maxInterval: number): number {
  return Math.min(maxInterval, Math.ceil(steps / DEFAULTS.pauses));
}

function stepSettings(request: DistillRequest, steps: number, windowsPerStep: number, maxInterval: number) {
  return {
    steps,
    windows_per_step: windowsPerStep === 1 ? undefined : windowsPerStep,
    checkpoint_every: request.checkpointEvery ?? defaultCheckpointInterval(steps, maxInterval),
  };
}

function defaultBits({ dimensions }: Model, kind: 'ladder' | 'blocks'): number {
  if (kind === 'blocks') return defaultBlockBits(dimensions);
  // In a tiny model, the scales and norms alone can exceed the default bits.
  return bitsForPlanes(dimensions, 1) > DEFAULT_LADDER_BITS
    ? bitsForPlanes(dimensions, 2)
    : DEFAULT_LADDER_BITS;
}

/** Returns the teacher's usual share of `turns` windows, or more if the text may fill only `most` of them. */
function shareBeside(turns: number, most: number): number {
  const millionths = Math.floor(1e6 * Math.min(TEXT_SHARE.usual, most / turns));
  return (1e6 - Math.max(1, millionths)) / 1e6;
}

async function chooseMixture(
  request: DistillRequest,
  model: Model,
  turns: number,
  named: number | undefined,
) {
  const { maxTokens, maxPasses } = TEXT_SHARE;
  const first = named ?? shareBeside(turns, maxTokens / (request.seqLen ?? DEFAULTS.seqLen));
  const texts = await sampledTexts(request, model, { turns, share: first });
  const { training } = texts.split;
  if (!training) return { texts, share: 1 };
  return { texts, share: named ?? Math.max(first, shareBeside(turns, maxPasses * training.count)) };
}

/** The ladder and the block types: a calibrated start, the teacher's own text, and a learning-rate schedule. */
async function calibratedMethod(
  request: DistillRequest,
  model: Model,
  { kind, freezesCodes, ...circumstances }: Circumstances & { readonly kind: 'ladder' | 'blocks' },
): Promise<Method> {
  const { size, seed = DEFAULTS.seed } = request;
  const named = impliedShare(request, kind);
  // The GPU's rates are for its batches, which the schedule of a text alone does not have.
  const device = named === 0 ? 'cpu' : circumstances.device;
  const bits =
    size === undefined ? (request.bits ?? defaultBits(model, kind)) : bitsPerWeight(size, model.dimensions);
  const rates =
    named === 0 && kind === 'ladder'
      ? TEXT_ONLY_LADDER_RATES
      : firstRow(RATES, (row) => row.kind === kind && row.device === device && bits <= row.maxBits);
  const schedule = named === 0 ? TEXT_ONLY_SCHEDULE : defaultSchedule(model, device, kind);
  const { steps = schedule.steps, windowsPerStep = schedule.windowsPerStep } = request;

  const turns = steps * windowsPerStep;
  const { texts, share } = await chooseMixture(request, model, turns, named);
  const windows = windowsToWrite(turns, share, schedule, texts.seqLen);
  return {
    texts,
    teacher: request.teacher ?? (share === 0 ? 'sparse' : 'live'),
    settings: {
      ...stepSettings(request, steps, windowsPerStep, schedule.maxCheckpointInterval),
      generated: share === 0 ? undefined : { windows, share, seed: BigInt(seed) },
      quantiser: {
        kind,
        ...(size === undefined ? { bits } : { size }),
        calibration_windows: schedule.calibrationWindows,
        gain_rate: rates.gainRate,
        train_codes: rates.trainsCodes && !freezesCodes,
      },
      packed_compute: schedule.compute === 'exact' ? undefined : schedule.compute,
      adam: { lr: request.lr ?? rates.lr, beta2: DEFAULTS.beta2, weight_decay: DEFAULTS.weightDecay },
      schedule: {
        warmup_steps: Math.round(steps * DEFAULTS.warmupFraction),
        decay: 'cosine',
        final_lr_fraction: DEFAULTS.finalLrFraction,
      },
      clip_norm: DEFAULTS.clipNorm,
      shuffle_seed: BigInt(seed),
      validate_every: texts.split.validation && Math.ceil(steps / DEFAULTS.pauses),
    },
  };
}

/** Absmean trains on the start of the text, in order, at a constant rate. */
async function absmeanMethod(request: DistillRequest, model: Model): Promise<Method> {
  const { steps = ABSMEAN_DEFAULTS.steps, windowsPerStep = 1, lr, seed } = request;
  impliedShare(request, 'absmean');
  return {
    texts: await absmeanTexts(request, model, steps * windowsPerStep),
    teacher: request.teacher ?? 'dense',
    settings: {
      ...stepSettings(request, steps, windowsPerStep, TEXT_ONLY_SCHEDULE.maxCheckpointInterval),
      salt_planes: request.planes ?? ABSMEAN_DEFAULTS.planes,
      adam: lr === undefined ? undefined : { lr },
      shuffle_seed: seed === undefined ? undefined : BigInt(seed),
    },
  };
}

export function chooseMethod(
  request: DistillRequest,
  model: Model,
  circumstances: Circumstances,
): Promise<Method> {
  const kind = namedQuantiser(request) ?? 'ladder';
  return kind === 'absmean'
    ? absmeanMethod(request, model)
    : calibratedMethod(request, model, { ...circumstances, kind });
}
