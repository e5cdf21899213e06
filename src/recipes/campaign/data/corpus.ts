/** Reads a corpus, which may be token ids or text. */
import { statSync } from 'node:fs';
import { TritiumError } from '../../../errors.js';
import { readRange } from '../../../formats/bytes.js';
import type { CorpusKey } from '../config/paths.js';
import type { CampaignSettings } from '../engine/capacity.js';
import { cachedCorpusDigest } from '../formats/teacher-cache.js';
import { readTokenCorpus } from '../formats/token-corpus.js';
import type { Model } from '../model/model.js';
import { readTokenizer, type Tokenizer, type TokenizerChoice } from '../model/tokenizer.js';
import { isLegacyTextPath, isTextPath, JSON_LINES, requireRecords, type TextOptions } from './documents.js';
import { hasKnownSignature } from './readers/detect.js';
import { CHAT_FIELD, TEXT_FIELD } from './readers/records.js';
import { readPieces, startingText } from './readers/text.js';
import { readTextTokens, startingTokens } from './tokenize.js';
import { toWindows, withWindowStarts, type Windows } from './windows.js';

const SNIFFED_BYTES = 4096;
/** Array libraries write ids as 1.0 or 1e+03 too. */
const BARE_LIST = /^\s*\[\s*\d[\d.eE+]*\s*,[\d\s,.eE+]*(\]\s*)?$/;
const KEYED_LIST = /"train_ids"\s*:\s*\[/;
/** Matches an object whose first list of ids, under another key, fills all the sniffed bytes. */
const LONG_FIRST_LIST = /^\s*\{\s*"\w+"\s*:\s*\[[\d\s,]+$/;
/** One JSON document never holds this, and JSONL does between any two lines. */
const SECOND_OBJECT = /\}\n\s*\{/;

/** Searches for the `train_ids` key, which may follow any amount of data. In JSONL it must be in the first line. */
function hasKeyedList(path: string): boolean {
  let end = '';
  for (const piece of readPieces(path)) {
    const [line = '', nextLine] = JSON_LINES.test(path) ? piece.split('\n', 2) : [piece];
    if (KEYED_LIST.test(end + line)) return true;
    if (nextLine !== undefined || SECOND_OBJECT.test(line)) break;
    end = line.slice(-SNIFFED_BYTES);
  }
  return false;
}

/** Whether a file whose name says nothing starts as a file of records does, or as one that is refused by name. */
function startsAsRecords(bytes: Buffer, start: string, field: string | undefined): boolean {
  if (hasKnownSignature(bytes)) return true;
  if (!/^\s*[[{]/.test(start)) return field !== undefined;
  const keys = [...start.matchAll(/"([^"]*)"\s*:\s*(?="|\[\s*\{)/g)].map(([, key]) => key);
  return (field === undefined ? [TEXT_FIELD, CHAT_FIELD] : [field]).some((name) => keys.includes(name));
}

/** Whether a corpus is text. A file that holds a list of token ids is not, whatever its name. */
export function isTextCorpus(path: string, field?: string): boolean {
  if (!statSync(path, { throwIfNoEntry: false })?.isFile()) return isTextPath(path);
  const bytes = readRange(path, 0, SNIFFED_BYTES);
  const start = startingText({ start: bytes });
  if (!isTextPath(path) && !startsAsRecords(bytes, start, field)) return false;
  if (BARE_LIST.test(start) || (!JSON_LINES.test(path) && LONG_FIRST_LIST.test(start))) return false;
  return !(/^\s*\{/.test(start) && (KEYED_LIST.test(start) || hasKeyedList(path)));
}

/** Throws if a field is named, but none of the corpora has records. `setting` is the flag or key that names it. */
export function checkTextField(setting: string, field: string | undefined, paths: readonly string[]): void {
  if (field === undefined) return;
  const texts = paths.filter((path) => isTextCorpus(path, field));
  requireRecords(
    setting,
    field,
    texts,
    paths.filter((path) => !texts.includes(path)),
  );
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
  const isLegacy = tokenizer.version === 1 && isLegacyTextPath(path);
  const tokens = await readTextTokens(path, tokenizer, { ...request, isLegacy });
  return layOutText(tokens, { model, tokenizer }, seqLen, `${key} ${path}`);
}

/** Token ids must fill whole windows. A text cannot be cut to those beforehand, so its remainder is dropped. */
export async function readCorpus(model: Model, request: CorpusRequest): Promise<Windows> {
  const { path, seqLen, key } = request;
  const isText = isTextCorpus(path, request.field);
  const tokens = isText ? await readText(model, request) : readTokenCorpus(path);
  const windows = toWindows(model, tokens, seqLen, `${key} ${path}`);
  if (isText || tokens.length === windows.tokens.length) return windows;
  throw new TritiumError(
    'input',
    `${key} ${path} has ${tokens.length} tokens, which is not a multiple of seq_len ${seqLen}; cut it to ${windows.tokens.length}`,
  );
}

/**
 * Reads a corpus by the `newest` rules, unless one of the `caches` was made from version 1's ids. A teacher cache is
 * valid only for its own windows, and a stored campaign needs the very bytes that it froze.
 */
export async function readAsCached(
  read: (tokenizer: TokenizerChoice) => Promise<Windows>,
  newest: TokenizerChoice,
  caches: readonly string[],
): Promise<{ windows: Windows; tokenizer: TokenizerChoice }> {
  const digests = caches.map(cachedCorpusDigest);
  const current = { windows: await read(newest), tokenizer: newest };
  if (digests.length === 0 || digests.includes(current.windows.digest())) return current;
  const tokenizer = { version: 1 } as const;
  // Version 1 cannot read every corpus, and its refusal would hide that the cache is another corpus's.
  const windows = await read(tokenizer).catch((error: unknown) => {
    if (!(error instanceof TritiumError)) throw error;
  });
  return windows && digests.includes(windows.digest()) ? { windows, tokenizer } : current;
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
