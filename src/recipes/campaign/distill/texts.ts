/** Reads the user's texts, and chooses the windows that a campaign trains, validates and scores on. */
import { TritiumError } from '../../../errors.js';
import { isFolder } from '../../../platform/run-folder.js';
import { layOutText } from '../data/corpus.js';
import { requireRecords } from '../data/documents.js';
import { requireText } from '../data/readers/bytes.js';
import { readTextTokens } from '../data/tokenize.js';
import { toWindows } from '../data/windows.js';
import type { Model } from '../model/model.js';
import { readTokenizer } from '../model/tokenizer.js';
import { generatedTurns } from '../rules/schedule.js';
import { ABSMEAN_DEFAULTS, CALIBRATED_DEFAULTS, MAX_TOKENS_READ, TEXT_SHARE } from './defaults.js';
import type { DistillRequest } from './request.js';
import { firstWindows, MAX_HELD_OUT_SHARE, sampleText, splitText, type Split } from './split.js';

export interface Texts {
  readonly seqLen: number;
  /** It has only the parts that the command gave a text for. */
  readonly split: Partial<Split>;
  /** How many tokens were read, if the text has more. */
  readonly truncatedAt?: number;
}

/** These checks read no text, so they can come before the machine is timed. */
export function checkTextFlags({ text, heldOut, textField, heldOutTokens }: DistillRequest): void {
  const paths = [text, heldOut].filter((path) => path !== undefined);
  paths.forEach(requireText);
  if (paths.length > 0) return;
  const refusal = (meaning: string) => new TritiumError('input', `${meaning}; give a text, or leave it out`);
  if (textField !== undefined) throw refusal('--text-field names a field of --text');
  if (heldOutTokens !== undefined) throw refusal('--held-out-tokens counts tokens of --text or --held-out');
}

function textReader(request: DistillRequest, model: Model) {
  const tokenizer = readTokenizer(request.modelFolder, { version: request.tokenizerVersion });
  const { text, heldOut, textField: field } = request;
  const isLegacy = tokenizer.version === 1;
  const paths = [text, heldOut].filter((path) => path !== undefined);
  if (field !== undefined && !isLegacy) requireRecords('--text-field', field, paths);
  return {
    read: (path: string, limit: number) =>
      readTextTokens(path, tokenizer, { ...request, field, isLegacy, limit }),
    cut: async (tokens: Uint32Array, seqLen: number, label: string) =>
      toWindows(model, await layOutText(tokens, { model, tokenizer }, seqLen, label), seqLen, label),
  };
}

/** A text that is trained on alone is read for this many times the tokens used, to have windows to choose from. */
const OVERSAMPLING = 2;
const MIN_WINDOWS = 8;
const MIN_SEQ_LEN = 16;

/** Shortens the windows for a short text, rather than refusing it. */
function defaultSeqLen(model: Model, text?: Uint32Array, heldOut?: Uint32Array): number {
  const fitting = Math.min(Math.floor((text?.length ?? Infinity) / MIN_WINDOWS), heldOut?.length ?? Infinity);
  return Math.min(CALIBRATED_DEFAULTS.seqLen, model.config.context, Math.max(MIN_SEQ_LEN, fitting));
}

interface Demand {
  /** How many windows training takes in all, and the teacher's share of those. */
  readonly turns: number;
  readonly share: number;
  /** The window's length in the folder's config, if there is one. */
  readonly storedSeqLen?: number;
}

/** The ladder and the block types train on windows from all over the text. */
export async function sampledTexts(request: DistillRequest, model: Model, demand: Demand): Promise<Texts> {
  const { heldOutTokens = CALIBRATED_DEFAULTS.heldOutTokens, seed = CALIBRATED_DEFAULTS.seed } = request;
  const { turns, share, storedSeqLen } = demand;
  const known = request.seqLen ?? storedSeqLen;
  if ((request.text ?? request.heldOut) === undefined)
    return { seqLen: known ?? defaultSeqLen(model), split: {} };
  const { read, cut } = textReader(request, model);

  const windows = turns - generatedTurns(turns, share);
  const atLeastUsual = Math.max(CALIBRATED_DEFAULTS.seqLen, known ?? 0);
  const longest = share === 0 ? (request.seqLen ?? atLeastUsual) : atLeastUsual;
  const wanted =
    share === 0
      ? OVERSAMPLING * (windows * longest + heldOutTokens)
      : Math.ceil(windows / TEXT_SHARE.maxPasses) * longest + OVERSAMPLING * heldOutTokens;
  const limit = Math.max(MAX_TOKENS_READ, wanted);
  const text = request.text === undefined ? undefined : await read(request.text, limit);
  const heldOut =
    request.heldOut === undefined ? undefined : await read(request.heldOut, heldOutTokens + longest);
  const seqLen = known ?? defaultSeqLen(model, text, heldOut);
  const separate = heldOut && (await cut(heldOut, seqLen, request.heldOut ?? ''));
  if (!text) return { seqLen, split: { heldOut: separate && firstWindows(separate, heldOutTokens) } };

  const file = request.text ?? '';
  const split = sampleText(await cut(text, seqLen, file), {
    windows,
    heldOutTokens,
    validationTokens: CALIBRATED_DEFAULTS.validationTokens,
    separate,
    seed: BigInt(seed),
    file,
  });
  return {
    seqLen,
    split: windows > 0 ? split : { ...split, training: undefined },
    truncatedAt: text.length === limit ? limit : undefined,
  };
}

/** Absmean trains on the start of the text, in order. `windows` is how many its steps take. */
export async function absmeanTexts(request: DistillRequest, model: Model, windows: number): Promise<Texts> {
  const { seqLen = ABSMEAN_DEFAULTS.seqLen, heldOutTokens = ABSMEAN_DEFAULTS.heldOutTokens } = request;
  const { text: file = '', textField, heldOut } = request;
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
    seqLen,
    split: splitText(await cut(text, seqLen, file), { steps: windows, heldOutTokens, separate, file }),
    truncatedAt: text.length === limit ? limit : undefined,
  };
}
