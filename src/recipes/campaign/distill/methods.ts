/** The two methods of `distill`, ladder and absmean: which windows each trains on, and with which settings. */
import { join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { entryExists } from '../../../platform/files/paths.js';
import { isFolder } from '../../../platform/run-folder.js';
import type { EngineRequest } from '../config/engine-keys.js';
import { readCampaign } from '../config/paths.js';
import { layOutText } from '../data/corpus.js';
import { requireRecords, type TextOptions } from '../data/documents.js';
import { readTextTokens } from '../data/tokenize.js';
import { toWindows, type Windows } from '../data/windows.js';
import type { Model } from '../model/model.js';
import type { TokenizerVersion } from '../model/tokenizer-files.js';
import { readTokenizer } from '../model/tokenizer.js';
import { bitsForPlanes } from '../rules/ladder.js';
import {
  ABSMEAN_DEFAULTS,
  CONFIG_FILE,
  LADDER_DEFAULTS,
  MAX_TOKENS_READ,
  type TeacherKind,
} from './defaults.js';
import { MAX_HELD_OUT_SHARE, sampleText, splitText, type Split } from './split.js';

export interface DistillRequest extends Pick<TextOptions, 'onSkipped'> {
  readonly modelFolder: string;
  readonly output: string;
  readonly text: string;
  readonly textField?: string;
  readonly heldOut?: string;
  readonly heldOutTokens?: number;
  readonly steps?: number;
  readonly seqLen?: number;
  readonly windowsPerStep?: number;
  readonly quantiser?: 'ladder' | 'absmean';
  readonly planes?: number;
  readonly bits?: number;
  readonly teacher?: TeacherKind;
  /** A u64 in decimal. */
  readonly seed?: string;
  readonly lr?: number;
  readonly checkpointEvery?: number;
  readonly budget?: string;
  readonly engine?: EngineRequest['engine'];
  readonly cudaDevice?: number;
  readonly fresh?: boolean;
  readonly tokenizerVersion?: TokenizerVersion;
}

/** What a method derives from a request. */
export interface DistillSetup {
  readonly split: Split;
  readonly teacher: TeacherKind;
  readonly steps: number;
  /** The config keys that are specific to the method. */
  readonly settings: Readonly<Record<string, unknown>>;
  /** How many tokens were read, if the text has more. */
  readonly truncatedAt?: number;
}

interface TextReader {
  readonly read: (path: string, limit: number) => Promise<Uint32Array>;
  readonly cut: (tokens: Uint32Array, seqLen: number, label: string) => Promise<Windows>;
}

function textReader(request: DistillRequest, model: Model): TextReader {
  const tokenizer = readTokenizer(request.modelFolder, { version: request.tokenizerVersion });
  const { text, heldOut, textField: field } = request;
  const isLegacy = tokenizer.version === 1;
  if (field !== undefined && !isLegacy)
    requireRecords('--text-field', field, heldOut === undefined ? [text] : [text, heldOut]);
  return {
    read: (path, limit) => readTextTokens(path, tokenizer, { ...request, field, isLegacy, limit }),
    cut: async (tokens, seqLen, label) =>
      toWindows(model, await layOutText(tokens, { model, tokenizer }, seqLen, label), seqLen, label),
  };
}

/** A command that names no method continues with the one in its output folder. */
export function chooseQuantiser({ quantiser, planes, bits, output }: DistillRequest): 'ladder' | 'absmean' {
  const asksForLadder = quantiser === 'ladder' || bits !== undefined;
  const asksForAbsmean = quantiser === 'absmean' || planes !== undefined;
  if (asksForLadder && asksForAbsmean) {
    throw new TritiumError(
      'input',
      '--bits belongs to --quantiser ladder, and --planes to --quantiser absmean; choose one of the two',
    );
  }
  if (asksForLadder || asksForAbsmean) return asksForLadder ? 'ladder' : 'absmean';
  const config = join(output, CONFIG_FILE);
  return entryExists(config) && !readCampaign(config).config.quantiser ? 'absmean' : 'ladder';
}

/** The ladder reads at least this many times the tokens that it will use, to have windows to choose from. */
const OVERSAMPLING = 2;
const MIN_WINDOWS = 8;
const MIN_SEQ_LEN = 16;

/** Shortens the windows for a short text, rather than refusing it. */
function defaultSeqLen(model: Model, text: Uint32Array, heldOut: Uint32Array | undefined): number {
  const fitting = Math.min(Math.floor(text.length / MIN_WINDOWS), heldOut?.length ?? Infinity);
  return Math.min(LADDER_DEFAULTS.seqLen, model.config.context, Math.max(MIN_SEQ_LEN, fitting));
}

/** In a tiny model, the scales and norms alone can exceed the default bits. */
function defaultBits({ dimensions }: Model): number {
  return bitsForPlanes(dimensions, 1) > LADDER_DEFAULTS.bits
    ? bitsForPlanes(dimensions, 2)
    : LADDER_DEFAULTS.bits;
}

/** The default method: windows from all over the text, a calibrated quantiser, and a learning-rate schedule. */
export async function setUpLadder(request: DistillRequest, model: Model): Promise<DistillSetup> {
  const {
    steps = LADDER_DEFAULTS.steps,
    heldOutTokens = LADDER_DEFAULTS.heldOutTokens,
    seed = LADDER_DEFAULTS.seed,
  } = request;
  const { read, cut } = textReader(request, model);

  const windows = steps * (request.windowsPerStep ?? 1);
  const longest = request.seqLen ?? LADDER_DEFAULTS.seqLen;
  const limit = Math.max(MAX_TOKENS_READ, OVERSAMPLING * (windows * longest + heldOutTokens));
  const text = await read(request.text, limit);
  const heldOut =
    request.heldOut === undefined ? undefined : await read(request.heldOut, heldOutTokens + longest);
  const seqLen = request.seqLen ?? defaultSeqLen(model, text, heldOut);
  const split = sampleText(await cut(text, seqLen, request.text), {
    windows,
    heldOutTokens,
    validationTokens: LADDER_DEFAULTS.validationTokens,
    separate: heldOut && (await cut(heldOut, seqLen, request.heldOut ?? '')),
    seed: BigInt(seed),
    file: request.text,
  });
  return {
    split,
    teacher: request.teacher ?? LADDER_DEFAULTS.teacher,
    steps,
    truncatedAt: text.length === limit ? limit : undefined,
    settings: {
      quantiser: {
        kind: 'ladder',
        bits: request.bits ?? defaultBits(model),
        calibration_windows: LADDER_DEFAULTS.calibrationWindows,
        gain_rate: LADDER_DEFAULTS.gainRate,
      },
      adam: {
        lr: request.lr ?? LADDER_DEFAULTS.lr,
        beta2: LADDER_DEFAULTS.beta2,
        weight_decay: LADDER_DEFAULTS.weightDecay,
      },
      schedule: {
        warmup_steps: Math.round(steps * LADDER_DEFAULTS.warmupFraction),
        decay: 'cosine',
        final_lr_fraction: LADDER_DEFAULTS.finalLrFraction,
      },
      clip_norm: LADDER_DEFAULTS.clipNorm,
      shuffle_seed: BigInt(seed),
      validate_every: split.validation && Math.ceil(steps / LADDER_DEFAULTS.validations),
    },
  };
}

/** Absmean trains on the start of the text, in order, at a constant rate. */
export async function setUpAbsmean(request: DistillRequest, model: Model): Promise<DistillSetup> {
  const {
    steps = ABSMEAN_DEFAULTS.steps,
    seqLen = ABSMEAN_DEFAULTS.seqLen,
    heldOutTokens = ABSMEAN_DEFAULTS.heldOutTokens,
  } = request;
  const { text: file, textField, heldOut, lr } = request;
  const windows = steps * (request.windowsPerStep ?? 1);
  // The text must fill both the steps and the held-out set.
  const wanted = Math.max(windows * seqLen, (heldOutTokens + seqLen) / MAX_HELD_OUT_SHARE);
  const needed = Math.ceil(wanted) + heldOutTokens + seqLen;
  // A data set is read only as far as needed. A single text is read further, so that its end can be held out.
  const isDataSet = isFolder(file) || textField !== undefined;
  const limit = isDataSet ? needed : Math.max(needed, MAX_TOKENS_READ);
  const { read, cut } = textReader(request, model);
  const text = await read(file, limit);
  const separate =
    heldOut === undefined ? undefined : await cut(await read(heldOut, needed), seqLen, heldOut);
  return {
    split: splitText(await cut(text, seqLen, file), { steps: windows, heldOutTokens, separate, file }),
    truncatedAt: text.length === limit ? limit : undefined,
    teacher: request.teacher ?? ABSMEAN_DEFAULTS.teacher,
    steps,
    settings: {
      salt_planes: request.planes ?? ABSMEAN_DEFAULTS.planes,
      adam: lr === undefined ? undefined : { lr },
      shuffle_seed: request.seed === undefined ? undefined : BigInt(request.seed),
    },
  };
}
