/**
 * Tokenises a text of any length in batches, and gives the same ids as tokenising it whole. No cut is safe for
 * every tokenizer, so batches overlap: the end of a batch is tokenised again by itself, and starts the next one.
 * The two are joined a little after the point from which they agree, where neither is affected by its cut. If
 * there is no such point, the batch grows.
 */
import { TritiumError } from '../../../errors.js';
import type { Encoded, Tokenizer } from '../model/tokenizer.js';
import { renderChat } from '../tokenizer/chat.js';
import { readDocuments, type TextOptions } from './documents.js';
import type { Document } from './readers/records.js';
import { startsWith } from './windows.js';

const BATCH_CHARACTERS = 1 << 16;
const OVERLAP_CHARACTERS = 1 << 11;
const AGREEING_BEFORE_JOIN = 8;
const MIN_AGREEING = 48;
const MIN_SHARE_AGREEING = 0.75;
/** The text after a long run of spaces or marks can change how the whole run is split or ordered. */
const LONG_RUN = /[\p{White_Space}\p{M}]{256}/u;

/** Counts the trailing tokens that have the same ids and word boundaries in both encodings. */
function agreeingAtEnd(left: Encoded, right: Encoded): number {
  const startsWord = ({ words }: Encoded, index: number) => words.at(index) !== words.at(index - 1);
  const agree = (index: number) =>
    left.ids.at(index) === right.ids.at(index) && startsWord(left, index) === startsWord(right, index);
  let count = 0;
  while (count < right.ids.length && agree(-1 - count)) count++;
  return count;
}

/** Returns the nearest index at or before this one that does not split a surrogate pair. */
function betweenCharacters(text: string, index: number): number {
  return (text.codePointAt(index - 1) ?? 0) > 0xffff ? index - 1 : index;
}

/** Yields the ids of a text. Neither the cuts between `pieces` nor the batch size changes them. */
export async function* streamIds(
  pieces: Iterable<string> | AsyncIterable<string>,
  tokenizer: Tokenizer,
  batchCharacters = BATCH_CHARACTERS,
): AsyncGenerator<Uint32Array> {
  let text = '';
  /** The first tokens of `text`, which the previous batch has already yielded. */
  let leadIn: number[] = [];
  let length = batchCharacters;

  function afterLeadIn(ids: number[]): Uint32Array {
    if (leadIn.every((id, index) => id === ids[index])) return Uint32Array.from(ids).subarray(leadIn.length);
    throw new TritiumError(
      'input',
      `the tokenizer of ${tokenizer.files.origin} looks too far ahead to be streamed, near ${JSON.stringify(text.slice(0, 40))}; give this text as JSON token ids`,
    );
  }

  for await (const piece of pieces) {
    text += piece;
    while (text.length > length) {
      const end = betweenCharacters(text, length);
      const start = betweenCharacters(text, Math.max(0, end - OVERLAP_CHARACTERS));
      const overlap = text.slice(start, end);
      const [batch, tail] = await Promise.all([
        tokenizer.encode(text.slice(0, end)),
        tokenizer.encode(overlap),
      ]);
      const agreeing = agreeingAtEnd(batch, tail);
      const heldBack = agreeing - AGREEING_BEFORE_JOIN;
      const joins =
        agreeing >= Math.max(MIN_AGREEING, MIN_SHARE_AGREEING * tail.ids.length) &&
        start >= OVERLAP_CHARACTERS &&
        !LONG_RUN.test(overlap);
      if (!joins) {
        // An odd step, so that repetitive text is not cut out of phase every time.
        length += 2 * Math.floor(length / 4) + 1;
        continue;
      }
      yield afterLeadIn(batch.ids.slice(0, -heldBack));
      leadIn = tail.ids.slice(0, -heldBack);
      text = text.slice(start);
      length = batchCharacters;
    }
  }
  if (text !== '') yield afterLeadIn((await tokenizer.encode(text)).ids);
}

/** Collects the first `limit` ids, and reads no further chunks. */
export async function collectIds(
  chunks: AsyncIterable<Uint32Array> | Iterable<Uint32Array>,
  limit = Infinity,
): Promise<Uint32Array> {
  let ids = new Uint32Array(0);
  let count = 0;
  for await (const chunk of chunks) {
    if (count + chunk.length > ids.length) {
      const larger = new Uint32Array(2 * count + chunk.length);
      larger.set(ids);
      ids = larger;
    }
    ids.set(chunk, count);
    count += chunk.length;
    if (count >= limit) break;
  }
  return ids.slice(0, Math.min(count, limit));
}

function separator({ special, files }: Tokenizer, location: string): Uint32Array {
  if (special.endOfText !== undefined) return Uint32Array.of(special.endOfText);
  throw new TritiumError(
    'input',
    `${location} is a second document, but ${files.origin} has no end-of-text token to put before it; give one plain text, or set eos_token_id in the model's config.json`,
  );
}

/** Returns the tokens that start each document and window: those that start a prompt, such as BOS. */
export async function startingTokens(tokenizer: Tokenizer): Promise<readonly number[]> {
  return tokenizer.version === 1 ? [] : (await tokenizer.frame()).first;
}

/** Some chat templates print today's date, but a corpus must give the same ids on every day. */
export const CHAT_DATE = new Date(2024, 6, 26);

async function piecesOf(document: Document, tokenizer: Tokenizer) {
  if ('pieces' in document) return document.pieces;
  const remedy = 'give chats that its template accepts, name a text with --text-field, or use a chat model';
  try {
    return [await renderChat(tokenizer, { ...document.chat, now: CHAT_DATE, remedy })];
  } catch (error) {
    if (!(error instanceof TritiumError)) throw error;
    throw new TritiumError(error.kind, `${document.location} is a chat, but ${error.message}`);
  }
}

/**
 * Each document starts as a prompt does, and the end-of-text token goes between them. Empty documents count for
 * nothing.
 */
async function* textTokens(
  path: string,
  tokenizer: Tokenizer,
  options: TextOptions,
): AsyncGenerator<Uint32Array> {
  const first = await startingTokens(tokenizer);
  const { endOfText } = tokenizer.special;
  let needsSeparator = false;
  for await (const document of readDocuments(path, options)) {
    let hasStarted = false;
    for await (const ids of streamIds(await piecesOf(document, tokenizer), tokenizer)) {
      if (!hasStarted) {
        // Some tokenizers start a text with the token that ends one, which then separates documents by itself.
        const startSeparates = first.length > 0 && first[0] === endOfText;
        if (needsSeparator && !startSeparates) yield separator(tokenizer, document.location);
        if (!startsWith(ids, first)) yield Uint32Array.from(first);
      }
      hasStarted = true;
      // Some chat templates end with that token themselves.
      needsSeparator = !('chat' in document && ids.at(-1) === endOfText);
      yield ids;
    }
  }
}

/** Returns the first `limit` tokens of a text or folder, without reading far beyond them. */
export function readTextTokens(
  path: string,
  tokenizer: Tokenizer,
  options: TextOptions & { readonly limit?: number } = {},
): Promise<Uint32Array> {
  return collectIds(textTokens(path, tokenizer, options), options.limit);
}
