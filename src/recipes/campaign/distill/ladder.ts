/** The default method: windows from all over the text, a calibrated ladder quantiser, and a schedule. */
import type { Model } from '../model/model.js';
import { bitsForPlanes } from '../rules/ladder.js';
import { windowsFor } from '../windows.js';
import { LADDER_DEFAULTS, MAX_TOKENS_READ } from './defaults.js';
import { textReader, type DistillRequest, type Recipe } from './request.js';
import { sampleText } from './split.js';

/** Or this many times what will be used, where that is more. */
const CHOICE = 2;
const FEWEST_WINDOWS = 8;
const SHORTEST_WINDOW = 16;

/** A short text is better cut into shorter windows than refused. */
function usualSeqLen(model: Model, text: Uint32Array, heldOut: Uint32Array | undefined): number {
  const fitting = Math.min(Math.floor(text.length / FEWEST_WINDOWS), heldOut?.length ?? Infinity);
  return Math.min(LADDER_DEFAULTS.seqLen, model.config.context, Math.max(SHORTEST_WINDOW, fitting));
}

/** The scales and norms of a tiny model can take more than the usual bits by themselves. */
function usualBits({ dimensions }: Model): number {
  return bitsForPlanes(dimensions, 1) > LADDER_DEFAULTS.bits
    ? bitsForPlanes(dimensions, 2)
    : LADDER_DEFAULTS.bits;
}

export async function ladderRecipe(request: DistillRequest, model: Model): Promise<Recipe> {
  const {
    steps = LADDER_DEFAULTS.steps,
    heldOutTokens = LADDER_DEFAULTS.heldOutTokens,
    seed = LADDER_DEFAULTS.seed,
  } = request;
  const read = textReader(request);

  const windows = steps * (request.windowsPerStep ?? 1);
  const longest = request.seqLen ?? LADDER_DEFAULTS.seqLen;
  const most = Math.max(MAX_TOKENS_READ, CHOICE * (windows * longest + heldOutTokens));
  const text = await read(request.text, most);
  const heldOut =
    request.heldOut === undefined ? undefined : await read(request.heldOut, heldOutTokens + longest);
  const seqLen = request.seqLen ?? usualSeqLen(model, text, heldOut);
  const split = sampleText(windowsFor(model, text, seqLen, request.text), {
    windows,
    heldOutTokens,
    validationTokens: LADDER_DEFAULTS.validationTokens,
    separate: heldOut && windowsFor(model, heldOut, seqLen, request.heldOut ?? ''),
    seed: BigInt(seed),
    file: request.text,
  });
  return {
    split,
    teacher: request.teacher ?? LADDER_DEFAULTS.teacher,
    steps,
    cutAt: text.length === most ? most : undefined,
    settings: {
      quantiser: {
        kind: 'ladder',
        bits: request.bits ?? usualBits(model),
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
