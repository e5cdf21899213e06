/** A corpus, whether it is token ids or text. */
import { statSync } from 'node:fs';
import { readRange } from '../formats/bytes.js';
import type { Model } from './model/model.js';
import { readTokenizer } from './model/tokenizer.js';
import type { CorpusKey } from './paths.js';
import type { Settings } from './settings.js';
import { JSON_LINES } from './text/documents.js';
import { isTextPath, readTextTokens, type TextOptions } from './text/tokens.js';
import { readWindows, windowsFor, type Windows } from './windows.js';

const SNIFFED_BYTES = 4096;
const TOKEN_LIST = /^\s*(\[\s*\d+\s*,[\d\s,]*(\]\s*)?$|\{.*"train_ids"\s*:\s*\[)/s;
/** An object in which another list of ids fills all that is sniffed. */
const LONG_FIRST_LIST = /^\s*\{\s*"\w+"\s*:\s*\[[\d\s,]+$/;

/** A list of token ids is one under any name. */
export function isTextCorpus(path: string): boolean {
  if (!isTextPath(path)) return false;
  if (!statSync(path, { throwIfNoEntry: false })?.isFile()) return true;
  const start = readRange(path, 0, SNIFFED_BYTES).toString();
  return !TOKEN_LIST.test(start) && (JSON_LINES.test(path) || !LONG_FIRST_LIST.test(start));
}

export interface CorpusRequest extends TextOptions {
  readonly path: string;
  readonly seqLen: number;
  /** The config key or flag that named it. */
  readonly key: string;
  readonly modelFolder: string;
}

/** Nobody can cut a text to whole windows, so what follows its last one is dropped. */
export async function readCorpus(model: Model, request: CorpusRequest): Promise<Windows> {
  const { path, seqLen, key } = request;
  if (!isTextCorpus(path)) return readWindows(model, path, seqLen, key);
  const tokens = await readTextTokens(path, readTokenizer(request.modelFolder), request);
  return windowsFor(model, tokens, seqLen, `${key} ${path}`);
}

export function campaignCorpus(model: Model, params: Settings, key: CorpusKey): Promise<Windows> {
  const { [key]: path, seq_len: seqLen, model_dir: modelFolder, text_field: field } = params;
  if (path === undefined) throw new RangeError(`the campaign has no ${key}`);
  return readCorpus(model, { path, seqLen, key, modelFolder, field });
}
