/** Absmean trains on the start of the text, in order, at a constant rate. */
import { isFolder } from '../../../platform/run-folder.js';
import type { Model } from '../model/model.js';
import { windowsFor } from '../windows.js';
import { ABSMEAN_DEFAULTS, MAX_TOKENS_READ } from './defaults.js';
import { textReader, type DistillRequest, type Recipe } from './request.js';
import { splitText, tokensWanted } from './split.js';

export async function absmeanRecipe(request: DistillRequest, model: Model): Promise<Recipe> {
  const {
    steps = ABSMEAN_DEFAULTS.steps,
    seqLen = ABSMEAN_DEFAULTS.seqLen,
    heldOutTokens = ABSMEAN_DEFAULTS.heldOutTokens,
  } = request;
  const { textField, windowsPerStep, lr } = request;
  const sizes = { steps: steps * (windowsPerStep ?? 1), seqLen, heldOutTokens };
  const needed = Math.ceil(tokensWanted(sizes)) + heldOutTokens + seqLen;
  // A data set is read only as far as needed. A single text is read on, so that its end is what is held out.
  const isDataSet = isFolder(request.text) || textField !== undefined;
  const limit = isDataSet ? needed : Math.max(needed, MAX_TOKENS_READ);
  const read = textReader(request);
  const text = await read(request.text, limit);
  const { heldOut } = request;
  const separate =
    heldOut === undefined ? undefined : windowsFor(model, await read(heldOut, needed), seqLen, heldOut);
  return {
    split: splitText(windowsFor(model, text, seqLen, request.text), {
      ...sizes,
      separate,
      file: request.text,
    }),
    cutAt: text.length === limit ? limit : undefined,
    teacher: request.teacher ?? ABSMEAN_DEFAULTS.teacher,
    steps,
    settings: {
      salt_planes: request.planes ?? ABSMEAN_DEFAULTS.planes,
      adam: lr === undefined ? undefined : { lr },
      shuffle_seed: request.seed === undefined ? undefined : BigInt(request.seed),
    },
  };
}
