/** Which windows of a text are trained on, and which are held out. */
import { TritiumError } from '../../events/errors.js';
import { membership, Windows } from '../windows.js';

const MOST_OF_A_TEXT_HELD_OUT = 0.1;

export interface Split {
  readonly training: Windows;
  readonly heldOut: Windows;
  /** Held-out windows that were left out because training has them too. */
  readonly repeated: number;
}

function slice(windows: Windows, first: number, count: number): Windows {
  const { tokens, seqLen } = windows;
  return new Windows(tokens.subarray(first * seqLen, (first + count) * seqLen), seqLen);
}

/** A text with this many tokens is split like any longer one. */
export function tokensWanted(
  options: Readonly<Record<'steps' | 'seqLen' | 'heldOutTokens', number>>,
): number {
  const { steps, seqLen, heldOutTokens } = options;
  return Math.max(steps * seqLen, (heldOutTokens + seqLen) / MOST_OF_A_TEXT_HELD_OUT);
}

/**
 * Training takes the text's first windows, and no more than its steps will use. The held-out ones are
 * the first of `separate`, or else the text's last.
 */
export function splitText(
  text: Windows,
  options: {
    readonly steps: number;
    readonly heldOutTokens: number;
    readonly separate?: Windows;
    readonly file: string;
  },
): Split {
  const { separate, file } = options;
  const wanted = Math.ceil(options.heldOutTokens / text.seqLen);
  const tail = separate ? 0 : Math.min(wanted, Math.ceil(text.count * MOST_OF_A_TEXT_HELD_OUT));
  if (tail === text.count) {
    throw new TritiumError(
      'input',
      `${file} fills only one window of ${text.seqLen} tokens; use a longer text, or --held-out`,
    );
  }
  const training = slice(text, 0, Math.min(options.steps, text.count - tail));
  const candidates = [...(separate ? slice(separate, 0, wanted) : slice(text, text.count - tail, tail))];
  const isTrainedOn = membership(training);
  const unseen = candidates.filter((window) => !isTrainedOn(window));
  if (unseen.length === 0) {
    throw new TritiumError(
      'input',
      `every held-out window also occurs in ${file}; give other text with --held-out`,
    );
  }
  const heldOut = new Windows(Uint32Array.from(unseen.flat()), text.seqLen);
  return { training, heldOut, repeated: candidates.length - unseen.length };
}
