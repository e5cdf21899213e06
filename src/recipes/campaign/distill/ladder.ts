/** The default method: windows from all over the text, a calibrated ladder quantiser, and a schedule. */
import type { Model } from '../model/model.js';
import { readTokenizer } from '../model/tokenizer.js';
import { bitsForPlanes } from '../rules/ladder.js';
import { readTextTokens } from '../text/tokens.js';
import { windowsFor } from '../windows.js';
import { LADDER_DEFAULTS as DEFAULTS } from './defaults.js';
import type { DistillRequest, Recipe } from './request.js';
import { sampleText } from './split.js';

/** A few long books, which take 16 MB and some seconds. */
const MOST_TOKENS_READ = 4_000_000;
/** Or this many times what will be used, where that is more. */
const CHOICE = 2;
const FEWEST_WINDOWS = 8;
const SHORTEST_WINDOW = 16;

/** A short text is better cut into shorter windows than refused. */
function usualSeqLen(model: Model, text: Uint32Array, heldOut: Uint32Array | undefined): number {
  const fitting = Math.min(Math.floor(text.length / FEWEST_WINDOWS), heldOut?.length ?? Infinity);
  return Math.min(DEFAULTS.seqLen, model.config.context, Math.max(SHORTEST_WINDOW, fitting));
}

/** The scales and norms of a tiny model can take more than the usual bits by themselves. */
function usualBits({ dimensions }: Model): number {
  return bitsForPlanes(dimensions, 1) > DEFAULTS.bits ? bitsForPlanes(dimensions, 2) : DEFAULTS.bits;
}

export async function ladderRecipe(request: DistillRequest, model: Model): Promise<Recipe> {
  const { steps = DEFAULTS.steps, heldOutTokens = DEFAULTS.heldOutTokens, seed = DEFAULTS.seed } = request;
  const tokenizer = readTokenizer(request.modelFolder);
  const read = (path: string, most: number) =>
    readTextTokens(path, tokenizer, { ...request, field: request.textField, most });

  const windows = steps * (request.windowsPerStep ?? 1);
  const longest = request.seqLen ?? DEFAULTS.seqLen;
  const most = Math.max(MOST_TOKENS_READ, CHOICE * (windows * longest + heldOutTokens));
  const text = await read(request.text, most);
  const heldOut =
    request.heldOut === undefined ? undefined : await read(request.heldOut, heldOutTokens + longest);
  const seqLen = request.seqLen ?? usualSeqLen(model, text, heldOut);
  const split = sampleText(windowsFor(model, text, seqLen, request.text), {
    windows,
    heldOutTokens,
    validationTokens: DEFAULTS.validationTokens,
    separate: heldOut && windowsFor(model, heldOut, seqLen, request.heldOut ?? ''),
    seed: BigInt(seed),
    file: request.text,
  });
  return {
    split,
    teacher: request.teacher ?? DEFAULTS.teacher,
    steps,
    cutAt: text.length === most ? most : undefined,
    settings: {
      quantiser: {
        kind: 'ladder',
        bits: request.bits ?? usualBits(model),
        calibration_windows: DEFAULTS.calibrationWindows,
        gain_rate: DEFAULTS.gainRate,
      },
      adam: { lr: request.lr ?? DEFAULTS.lr, beta2: DEFAULTS.beta2, weight_decay: DEFAULTS.weightDecay },
      schedule: {
        warmup_steps: Math.round(steps * DEFAULTS.warmupFraction),
        decay: 'cosine',
        final_lr_fraction: DEFAULTS.finalLrFraction,
      },
      clip_norm: DEFAULTS.clipNorm,
      shuffle_seed: BigInt(seed),
      validate_every: split.validation && Math.ceil(steps / DEFAULTS.validations),
    },
  };
}
