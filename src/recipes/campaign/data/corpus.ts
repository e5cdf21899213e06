/** Reads a corpus, which may be token ids or text. */
import { statSync } from 'node:fs';
import { TritiumError } from '../../../errors.js';
import { readRange } from '../../../formats/bytes.js';
import { encodingOf } from '../../../platform/files/text.js';
import type { CorpusKey } from '../config/paths.js';
import type { CampaignSettings } from '../engine/capacity.js';
import { readTokenCorpus } from '../formats/token-corpus.js';
import type { Model } from '../model/model.js';
import { readTokenizer, type Tokenizer, type TokenizerChoice } from '../model/tokenizer.js';
import { isTextPath, JSON_LINES, readPieces, type TextOptions } from './documents.js';
import { readTextTokens, startingTokens } from './tokenize.js';
import { toWindows, withWindowStarts, type Windows } from './windows.js';

const SNIFFED_BYTES = 4096;
/** Array libraries write ids as 1.0 or 1e+03 too. */
const BARE_LIST = /^\s*\[\s*\d[\d.eE+]*\s*,[\d\s,.eE+]*(\]\s*)?$/;
const KEYED_LIST = /"train_ids"\s*:\s*\[/;
/** Matches an object whose first list of ids, under another key, fills all the sniffed bytes. */
const LONG_FIRST_LIST = /^\s*\{\s*"\w+"\s*:\s*\[[\d\s,]+$/;

/** Searches for the `train_ids` key, which may follow any amount of data. In JSONL it must be in the first line. */
function hasKeyedList(path: string): boolean {
  let end = '';
  for (const piece of readPieces(path)) {
    const [line = '', nextLine] = JSON_LINES.test(path) ? piece.split('\n', 2) : [piece];
    if (KEYED_LIST.test(end + line)) return true;
    if (nextLine !== undefined) break;
    end = line.slice(-SNIFFED_BYTES);
  }
  return false;
}

/** Whether a corpus is text. A file that holds a list of token ids is not, whatever its name. */
export function isTextCorpus(path: string): boolean {
  if (!isTextPath(path)) return false;
  if (!statSync(path, { throwIfNoEntry: false })?.isFile()) return true;
  const bytes = readRange(path, 0, SNIFFED_BYTES);
  const start = new TextDecoder(encodingOf(bytes)).decode(bytes);
  if (BARE_LIST.test(start) || (!JSON_LINES.test(path) && LONG_FIRST_LIST.test(start))) return false;
  return !(/^\s*\{/.test(start) && (KEYED_LIST.test(start) || hasKeyedList(path)));
}

/** Lays out a text's tokens for `toWindows`, so that each window starts as a prompt does. `label` names the text. */
export async function layOutText(
  tokens: Uint32Array,
  { model, tokenizer }: { readonly model: Model; readonly tokenizer: Tokenizer },
  seqLen: number,
  label: string,
): Promise<Uint32Array> {
  const laidOut = withWindowStarts(tokens, await startingTokens(tokenizer), seqLen);
  tokenizer.requireRows(laidOut, model.dimensions.vocab, label);
  return laidOut;
}

interface CorpusRequest extends TextOptions {
  readonly path: string;
  readonly seqLen: number;
  /** The config key or flag that named the corpus, for errors. */
  readonly key: string;
  readonly modelFolder: string;
  readonly tokenizer?: TokenizerChoice;
}

async function readText(model: Model, request: CorpusRequest): Promise<Uint32Array> {
  const { path, seqLen, key } = request;
  const tokenizer = readTokenizer(request.modelFolder, request.tokenizer);
  const tokens = await readTextTokens(path, tokenizer, request);
  return layOutText(tokens, { model, tokenizer }, seqLen, `${key} ${path}`);
}

/** Token ids must fill whole windows. A text cannot be cut to those beforehand, so its remainder is dropped. */
export async function readCorpus(model: Model, request: CorpusRequest): Promise<Windows> {
  const { path, seqLen, key } = request;
  const isText = isTextCorpus(path);
  const tokens = isText ? await readText(model, request) : readTokenCorpus(path);
  const windows = toWindows(model, tokens, seqLen, `${key} ${path}`);
  if (isText || tokens.length === windows.tokens.length) return windows;
  throw new TritiumError(
    'input',
    `${key} ${path} has ${tokens.length} tokens, which is not a multiple of seq_len ${seqLen}; cut it to ${windows.tokens.length}`,
  );
}

export function campaignCorpus(
  model: Model,
  params: CampaignSettings,
  key: CorpusKey,
  tokenizer?: TokenizerChoice,
): Promise<Windows> {
  const { [key]: path, seq_len: seqLen, model_dir: modelFolder, text_field: field } = params;
  if (path === undefined) throw new RangeError(`the campaign has no ${key}`);
  return readCorpus(model, { path, seqLen, key, modelFolder, field, tokenizer });
}
