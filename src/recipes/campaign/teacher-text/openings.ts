/** The openings from which the teacher writes, as one model's token ids, and how often each kind is used. */
import { readFileSync } from 'node:fs';
import { TritiumError } from '../../../errors.js';
import { packagePath } from '../../../platform/installation.js';
import { CHAT_DATE, startingTokens } from '../data/tokenize.js';
import { startsWith } from '../data/windows.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { renderChat } from '../tokenizer/chat.js';

type Tokens = readonly number[];

/** Each kind's windows in a hundred. A kind that a model cannot have, such as a chat, is left out. */
export const OPENING_WEIGHTS = {
  encyclopaedia: 19,
  news: 7,
  essay: 5,
  fiction: 9,
  dialogue: 4,
  code: 12,
  maths: 8,
  table: 2,
  instructions: 2,
  language: 5,
  /** Nothing but the token that comes before a document. */
  bare: 4,
  /** One token from anywhere in the vocabulary. */
  random: 7,
  /** A request through the chat template, which the model answers. */
  chat: 11,
  /** The start of the user's turn, so that the model writes both sides. */
  'open-chat': 5,
} as const;
export type OpeningKind = keyof typeof OPENING_WEIGHTS;

export interface Openings {
  readonly byKind: ReadonlyMap<OpeningKind, readonly Tokens[]>;
  /** What the tokenizer puts before every text, such as BOS. It may be nothing. */
  readonly start: Tokens;
  /** What goes between two documents, before `start`. */
  readonly separator: Tokens;
  readonly newline: Tokens;
  /** The tokens that end a document or a turn, or belong to the chat template. */
  readonly special: ReadonlySet<number>;
  readonly endOfText: number | undefined;
}

/** `{a|b}` in an opening stands for one opening with each. */
function expand(opening: string): string[] {
  const choice = /\{([^{}]*\|[^{}]*)\}/.exec(opening);
  if (!choice) return [opening];
  const [before, after] = [opening.slice(0, choice.index), opening.slice(choice.index + choice[0].length)];
  return (choice[1] ?? '').split('|').flatMap((option) => expand(before + option + after));
}

/** Reads data/openings.txt, which has one opening a line, under a line `[kind]`. */
function readOpenings(): Map<string, string[]> {
  const sections = readFileSync(packagePath('data/openings.txt'), 'utf8').split(/^\[([a-z-]+)\]\n/m);
  const byKind = new Map<string, string[]>();
  for (let index = 1; index < sections.length; index += 2) {
    const lines = (sections[index + 1] ?? '').split('\n').filter((line) => line !== '');
    const texts = lines.map((line) => line.replaceAll('\\n', '\n').replaceAll('\\t', '\t'));
    byKind.set(sections[index] ?? '', texts.flatMap(expand));
  }
  return byKind;
}

/** Marks where the user's words go in a rendered turn. */
const PLACEHOLDER = 'TRITIUM_USER_TURN';

/** Returns the text before and after a user's first message, or undefined if no chat template gives one. */
async function chatFrame(tokenizer: Tokenizer): Promise<string[] | undefined> {
  if (tokenizer.chatTemplates.size === 0) return undefined;
  const messages = [{ role: 'user', content: PLACEHOLDER }];
  const remedy = 'the teacher writes no chats';
  try {
    const turn = await renderChat(tokenizer, { messages, generationPrompt: true, now: CHAT_DATE, remedy });
    return turn.includes(PLACEHOLDER) ? turn.split(PLACEHOLDER) : undefined;
  } catch (error) {
    if (!(error instanceof TritiumError)) throw error;
    console.error(error.message);
    return undefined;
  }
}

/** Tokens that a model of `vocab` tokens has no row for are left out. */
export async function tokeniseOpenings(tokenizer: Tokenizer, vocab: number): Promise<Openings> {
  const hasRow = (id: number) => id < vocab;
  const start = (await startingTokens(tokenizer)).filter(hasRow);
  async function encode(text: string): Promise<Tokens> {
    const ids = (await tokenizer.encode(text)).ids.filter(hasRow);
    // A chat template writes the first token itself.
    return startsWith(ids, start) ? ids.slice(start.length) : ids;
  }

  const texts = readOpenings();
  const [before, after] = (await chatFrame(tokenizer)) ?? [];
  const inTurn = (kind: OpeningKind, end = '') =>
    before === undefined ? [] : (texts.get(kind) ?? []).map((text) => before + text + end);
  texts.set('chat', inTurn('chat', after));
  texts.set('open-chat', inTurn('open-chat'));
  const byKind = new Map<OpeningKind, readonly Tokens[]>();
  for (const [kind, each] of texts) {
    const encoded = (await Promise.all(each.map(encode))).filter((ids) => ids.length > 0);
    if (encoded.length > 0) byKind.set(kind as OpeningKind, encoded);
  }

  const { endOfText, stops } = tokenizer.special;
  const added = tokenizer.definition.added_tokens?.filter((token) => token.special) ?? [];
  const special = new Set([...stops, ...added.map(({ id }) => id)]);
  // Some tokenizers start a text with the token that ends one, which then separates documents by itself.
  const separator = endOfText === undefined || start[0] === endOfText ? [] : [endOfText].filter(hasRow);
  if (start.length + separator.length > 0) byKind.set('bare', [start.length > 0 ? [] : separator]);
  const ordinary = Array.from({ length: vocab }, (_, id) => id).filter(
    (id) => !special.has(id) && tokenizer.tokenOf(id) !== undefined,
  );
  if (ordinary.length > 0)
    byKind.set(
      'random',
      ordinary.map((id) => [id]),
    );
  // Some tokenizers put a space before a text, so only the last token is the line break.
  return { byKind, start, separator, newline: (await encode('\n')).slice(-1), special, endOfText };
}
