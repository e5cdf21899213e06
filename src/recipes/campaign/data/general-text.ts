/** The short, broad text that ships with tritium. Campaigns are scored on it, and none trains on it. */
import { TritiumError } from '../../../errors.js';
import { packagePath } from '../../../platform/installation.js';
import type { Model } from '../model/model.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { layOutText } from './corpus.js';
import { readTextTokens } from './tokenize.js';
import { toWindows, Windows } from './windows.js';

const LABEL = 'the general text';
const MAX_WINDOWS = 32;

/** If there are many windows, those returned are spread evenly, so that they cover each kind of text. */
export async function generalWindows(model: Model, tokenizer: Tokenizer, seqLen: number): Promise<Windows> {
  const tokens = await readTextTokens(packagePath('data/general-text.txt'), tokenizer);
  const laidOut = await layOutText(tokens, { model, tokenizer }, seqLen, LABEL);
  const all = toWindows(model, laidOut, Math.min(seqLen, laidOut.length), LABEL);
  const count = Math.min(all.count, MAX_WINDOWS);
  const chosen = Array.from({ length: count }, (_, index) => all.at(Math.floor((index * all.count) / count)));
  return new Windows(Uint32Array.from(chosen.flat()), all.seqLen);
}

/** For a campaign that has no held-out text, whose scores all need windows of exactly `seqLen` tokens. */
export async function wholeGeneralWindows(
  model: Model,
  tokenizer: Tokenizer,
  seqLen: number,
): Promise<Windows> {
  const windows = await generalWindows(model, tokenizer, seqLen);
  if (windows.seqLen === seqLen) return windows;
  throw new TritiumError(
    'input',
    `${LABEL} has only ${windows.seqLen} tokens to score on; lower seq_len, or give an evaluation_corpus (--held-out)`,
  );
}
