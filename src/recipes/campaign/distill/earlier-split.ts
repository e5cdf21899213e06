/**
 * An earlier release tokenised with another library, whose ids differ on some text, such as digits of other
 * scripts. A folder that it set up keeps its tokens, as long as they spell the text that the command names.
 */
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { entryExists } from '../../../platform/files/paths.js';
import { readTokenCorpus } from '../formats/token-corpus.js';
import { readTokenizer } from '../model/tokenizer.js';
import { membership, Windows } from '../windows.js';
import type { DistillRequest } from './request.js';
import type { Split } from './split.js';
import { CONFIG_FILE, WORKSPACE_PATHS } from './workspace.js';

/** A window may begin or end inside a character, and a decoder may drop its first space. */
const LOOSE_ENDS = /^[\s\ufffd]+|[\s\ufffd]+$/g;
/** By how much the two libraries' counts of tokens may differ. */
const MOST_DRIFT = 0.1;

/** What this release makes of the command. */
interface Reading {
  readonly split: Split;
  readonly text: Windows;
  readonly heldOutText: Windows;
}

/** Which windows repeat others, and are left out, also depends on where they are cut. */
function isAboutAsLong(stored: Windows, wanted: Windows, repeated = 0): boolean {
  return Math.abs(stored.count - wanted.count) <= Math.ceil(MOST_DRIFT * wanted.count) + repeated;
}

/** Undefined unless the folder's tokens are another spelling of the same text. */
export async function earlierSplit(
  { output, modelFolder }: DistillRequest,
  { split, text, heldOutText }: Reading,
): Promise<Split | undefined> {
  const { corpus, evaluation_corpus: evaluation } = WORKSPACE_PATHS;
  if (![CONFIG_FILE, corpus, evaluation].every((name) => entryExists(join(output, name)))) return undefined;
  const stored = (name: string) => new Windows(readTokenCorpus(join(output, name)), text.seqLen);
  const [training, heldOut] = [stored(corpus), stored(evaluation)];
  if (!isAboutAsLong(training, split.training) || !isAboutAsLong(heldOut, split.heldOut, split.repeated))
    return undefined;
  const hasTheseIds =
    isDeepStrictEqual(training.tokens, text.tokens.subarray(0, training.tokens.length)) &&
    [...heldOut].every(membership(heldOutText));
  if (hasTheseIds) return undefined;

  const tokenizer = readTokenizer(modelFolder);
  const spell = async (ids: Iterable<number>) => (await tokenizer.decode([...ids])).replace(LOOSE_ENDS, '');
  // The last whole window may end a little later in one spelling than in the other, so it is not compared.
  const start = await spell(training.tokens.subarray(0, Math.max(1, training.count - 1) * text.seqLen));
  const scored = await Promise.all([...heldOut].slice(0, Math.max(1, heldOut.count - 1)).map(spell));
  const [whole, scorable] = await Promise.all([spell(text.tokens), spell(heldOutText.tokens)]);
  const isSameText = whole.startsWith(start) && scored.every((window) => scorable.includes(window));
  return isSameText ? { training, heldOut, repeated: 0 } : undefined;
}
