/** Turns tokens into text as they come. A token may hold part of a character, or lose its space if it stands first. */
import type { Tokenizer } from '../model/tokenizer.js';

const INCOMPLETE = '\ufffd';

export class TextStream {
  private waiting: number[] = [];

  /** `shown` are the tokens before the first new one. */
  constructor(
    private readonly tokenizer: Tokenizer,
    private shown: readonly number[],
  ) {}

  /** The whole characters that this token adds or completes. */
  async push(token: number): Promise<string> {
    this.waiting.push(token);
    const text = await this.rest();
    if (text === '' || text.endsWith(INCOMPLETE)) return '';
    [this.shown, this.waiting] = [this.waiting, []];
    return text;
  }

  /** What has not been given out, with U+FFFD for bytes that make no character. */
  async rest(): Promise<string> {
    const before = await this.tokenizer.decode(this.shown);
    const after = await this.tokenizer.decode([...this.shown, ...this.waiting]);
    // With byte fallback, one bad byte spoils the whole run of bytes that it is in.
    return after.startsWith(before) ? after.slice(before.length) : this.tokenizer.decode(this.waiting);
  }
}
