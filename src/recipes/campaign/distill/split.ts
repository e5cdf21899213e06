/** Which windows of a text are trained on, and which are held out. */
import { TritiumError } from '../../../errors.js';
import { memberTest, Windows } from '../data/windows.js';
import { permutation } from '../rules/random.js';

export const MAX_HELD_OUT_SHARE = 0.1;

export interface Split {
  readonly training: Windows;
  readonly heldOut: Windows;
  readonly validation?: Windows;
  /** Held-out windows that were left out because training has them too. */
  readonly repeated: number;
}

function slice(windows: Windows, first: number, count: number): Windows {
  const { tokens, seqLen } = windows;
  return new Windows(tokens.subarray(first * seqLen, (first + count) * seqLen), seqLen);
}

/** Returns the windows that hold a text's first `tokens`. */
export function firstWindows(text: Windows, tokens: number): Windows {
  return slice(text, 0, Math.ceil(tokens / text.seqLen));
}

interface HoldOutOptions {
  readonly heldOutTokens: number;
  readonly separate?: Windows;
  readonly file: string;
}

/** Returns how many of the text's windows to set aside for this many tokens. */
function share(text: Windows, tokens: number): number {
  return Math.min(Math.ceil(tokens / text.seqLen), Math.ceil(text.count * MAX_HELD_OUT_SHARE));
}

/** Picks the held-out candidates: the start of `separate`, or else the text's end. `rest` windows remain. */
function holdOut(text: Windows, { heldOutTokens, separate, file }: HoldOutOptions) {
  if (separate) return { candidates: firstWindows(separate, heldOutTokens), rest: text.count };
  const tail = share(text, heldOutTokens);
  if (tail < text.count) return { candidates: slice(text, text.count - tail, tail), rest: text.count - tail };
  throw new TritiumError(
    'input',
    `${file} fills only one window of ${text.seqLen} tokens; use a longer text, or --held-out`,
  );
}

function without(candidates: Windows, seen: Windows): Windows {
  const isSeen = memberTest(seen);
  const unseen = [...candidates].filter((window) => !isSeen(window));
  return new Windows(Uint32Array.from(unseen.flat()), candidates.seqLen);
}

function buildSplit(training: Windows, candidates: Windows, file: string): Split {
  const heldOut = without(candidates, training);
  if (heldOut.count > 0) return { training, heldOut, repeated: candidates.count - heldOut.count };
  throw new TritiumError(
    'input',
    `every held-out window also occurs in ${file}; give other text with --held-out`,
  );
}

/** Training takes the text's first windows, and no more than its steps will use. */
export function splitText(text: Windows, options: HoldOutOptions & { readonly steps: number }): Split {
  const { candidates, rest } = holdOut(text, options);
  return buildSplit(slice(text, 0, Math.min(options.steps, rest)), candidates, options.file);
}

/** Validation takes the last windows that are not held out, and training a seeded choice of all before them. */
export function sampleText(
  text: Windows,
  options: HoldOutOptions & {
    readonly windows: number;
    readonly validationTokens: number;
    readonly seed: bigint;
  },
): Split {
  const { candidates, rest } = holdOut(text, options);
  const apart = Math.min(share(text, options.validationTokens), rest - 1);
  const chosen = permutation(rest - apart, options.seed)
    .subarray(0, options.windows)
    .sort();
  const tokens = new Uint32Array(chosen.length * text.seqLen);
  chosen.forEach((window, index) => tokens.set(text.at(window), index * text.seqLen));
  const split = buildSplit(new Windows(tokens, text.seqLen), candidates, options.file);
  const validation = without(without(slice(text, rest - apart, apart), split.training), split.heldOut);
  return validation.count > 0 ? { ...split, validation } : split;
}
