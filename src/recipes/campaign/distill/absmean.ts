/** Upstream's method: the start of the text in order, at a constant rate. */
import { isFolder } from '../../../platform/run-folder.js';
import type { Model } from '../model/model.js';
import { readTokenizer } from '../model/tokenizer.js';
import { tokenizeFile } from '../text/plain-text.js';
import { readTextTokens } from '../text/tokens.js';
import { windowsFor, type Windows } from '../windows.js';
import { ABSMEAN_DEFAULTS as DEFAULTS } from './defaults.js';
import { earlierSplit } from './earlier-split.js';
import type { DistillRequest, Recipe } from './request.js';
import { splitText, tokensWanted } from './split.js';

export async function absmeanRecipe(request: DistillRequest, model: Model): Promise<Recipe> {
  const {
    steps = DEFAULTS.steps,
    seqLen = DEFAULTS.seqLen,
    heldOutTokens = DEFAULTS.heldOutTokens,
  } = request;
  const { modelFolder, textField: field, windowsPerStep, lr } = request;
  const sizes = { steps: steps * (windowsPerStep ?? 1), seqLen, heldOutTokens };
  const most = Math.ceil(tokensWanted(sizes)) + heldOutTokens + seqLen;

  // This method has always read any file as plain text, so it takes JSONL for that only when given the field.
  async function windowsOf(path: string): Promise<Windows> {
    const tokens = await (isFolder(path) || field !== undefined
      ? readTextTokens(path, readTokenizer(modelFolder), { ...request, field, most })
      : tokenizeFile(path, modelFolder, tokensWanted(sizes)));
    return windowsFor(model, tokens, seqLen, path);
  }
  const text = await windowsOf(request.text);
  const separate = request.heldOut === undefined ? undefined : await windowsOf(request.heldOut);
  const split = splitText(text, { ...sizes, separate, file: request.text });
  return {
    split: (await earlierSplit(request, { split, text, heldOutText: separate ?? text })) ?? split,
    teacher: request.teacher ?? DEFAULTS.teacher,
    steps,
    settings: {
      salt_planes: request.planes ?? DEFAULTS.planes,
      adam: lr === undefined ? undefined : { lr },
      shuffle_seed: request.seed === undefined ? undefined : BigInt(request.seed),
    },
  };
}
