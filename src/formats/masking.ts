/** Hides secret values and obvious credentials in text, streams and files. */
import { open } from 'node:fs/promises';
import { MASK, maskTokens, type Span } from './credentials.js';

/** A shorter value would match ordinary words and numbers. */
export const MIN_SECRET_LENGTH = 6;
const READ_BYTES = 1 << 20;
/** How much of a very long line is held back, since a token may span two chunks. No token is longer. */
const OVERLAP = 16 << 10;

export type Mask = (text: string) => string;

/** Lists the forms in which a program may print the values, longest first. Each line of a value counts by itself. */
export function spellingsOf(values: readonly string[]): string[] {
  const spellings = values.flatMap((value) => [
    ...value.split(/[\r\n]/).map((line) => line.trim()),
    JSON.stringify(value).slice(1, -1),
    encodeURIComponent(value),
  ]);
  return [...new Set(spellings)]
    .filter(({ length }) => length >= MIN_SECRET_LENGTH)
    .sort((left, right) => right.length - left.length);
}

// eslint-disable-next-line no-control-regex -- these are what it looks for
const COLOUR = /\x1b\[[\d;]*m/g;

/** Finds a value within which the colour changes, as when `rich` highlights its digits. A reader sees it whole. */
function colouredSpans(text: string, spelling: string): Span[] {
  if (!text.includes('\x1b[')) return [];
  const [plain, colours] = [text.replace(COLOUR, ''), text.matchAll(COLOUR)];
  let [colour, skipped] = [colours.next().value, 0];
  const inText = (index: number): number => {
    for (; colour && colour.index <= index + skipped; colour = colours.next().value)
      skipped += colour[0].length;
    return index + skipped;
  };
  const spans: Span[] = [];
  for (let at = 0; (at = plain.indexOf(spelling, at)) >= 0; at += spelling.length)
    spans.push({ start: inText(at), end: inText(at + spelling.length - 1) + 1 });
  return spans;
}

function maskSpelling(given: string, spelling: string): string {
  const text = given.replaceAll(spelling, MASK);
  const spans = colouredSpans(text, spelling);
  const kept = spans.map(({ start }, index) => text.slice(spans[index - 1]?.end ?? 0, start));
  return [...kept, text.slice(spans.at(-1)?.end ?? 0)].join(MASK);
}

function maskSpellings(spellings: readonly string[]): Mask {
  return (text) => maskTokens(spellings.reduce(maskSpelling, text));
}

export function maskOf(values: readonly string[]): Mask {
  return maskSpellings(spellingsOf(values));
}

/** Masks a setting's value. Some tokens are recognised only by the name before them, such as `api_key`. */
export function maskNamed(name: string, value: string, mask: Mask = maskTokens): string {
  const [masked, prefix] = [mask(`${name}=${value}`), `${mask(name)}=`];
  return masked.startsWith(prefix) ? masked.slice(prefix.length) : mask(value);
}

/** Masks the values and any credentials in a stream. All other bytes pass unchanged, whatever the encoding. */
export async function* maskedBytes(
  source: AsyncIterable<Buffer>,
  values: readonly string[],
): AsyncGenerator<Buffer> {
  const mask = maskSpellings(spellingsOf(values).map((each) => Buffer.from(each).toString('latin1')));
  let held = '';
  for await (const bytes of source) {
    held += bytes.toString('latin1');
    if (held.length < READ_BYTES) continue;
    const lineEnd = Math.max(held.lastIndexOf('\n'), held.lastIndexOf('\r')) + 1;
    const ready = lineEnd > 0 ? mask(held.slice(0, lineEnd)) : mask(held);
    held = lineEnd > 0 ? held.slice(lineEnd) : ready.slice(-OVERLAP);
    yield Buffer.from(lineEnd > 0 ? ready : ready.slice(0, -OVERLAP), 'latin1');
  }
  yield Buffer.from(mask(held), 'latin1');
}

/** Returns where a private key begins that has not ended by the end of the text, or else the text's length. */
export function openKeyStart(text: string): number {
  const start = text.lastIndexOf('-----BEGIN ');
  const rest = start < 0 || text.length - start > OVERLAP ? '' : text.slice(start);
  const isOpen = /^-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:[\w+/=\s"',\\])*$/.test(rest);
  return isOpen ? start : text.length;
}

/** Returns where the end of a masked text begins that more bytes could turn into a secret. */
function undecidedStart(text: string, spellings: readonly string[]): number {
  let start = text.length;
  // A progress bar's line has no ending until the next one, so its last word must not wait.
  // eslint-disable-next-line no-control-regex -- a bar may end in an escape
  const isFinished = /(\]|\x1b\[[\d;?]*[A-Za-z]|\.\.)$/.test(text.slice(-32));
  while (!isFinished && start > text.length - OVERLAP && /[^ \t\r\n]/.test(text.charAt(start - 1))) start--;
  const keyHeading = /-----BEGIN [A-Z -]{0,40}$/.exec(text.slice(-64))?.[0] ?? '';
  start = Math.min(start, text.length - keyHeading.length);
  for (const spelling of spellings) {
    for (let at = Math.max(0, text.length - spelling.length + 1); at < start; at++)
      if (spelling.startsWith(text.slice(at))) start = at;
  }
  return start;
}

/** Masks a stream that is still being written, and holds back only what may be the start of a secret. */
export class LiveMask {
  /** The unfinished line, whose start gives the context of what follows, and how much of its masked form was passed on. */
  private line = '';
  private passed = 0;

  push(bytes: Buffer, values: readonly string[], isLast = false): Buffer {
    const spellings = spellingsOf(values).map((each) => Buffer.from(each).toString('latin1'));
    const [mask, text] = [maskSpellings(spellings), this.line + bytes.toString('latin1')];
    const settled = text.slice(0, openKeyStart(text));
    const lineStart = isLast
      ? text.length
      : Math.max(settled.lastIndexOf('\n'), settled.lastIndexOf('\r')) + 1;
    const lines = mask(text.slice(0, lineStart)).slice(this.passed);
    const from = lineStart > 0 ? 0 : this.passed;
    const rest = mask(settled.slice(lineStart));
    const to = Math.max(from, undecidedStart(rest, spellings));
    [this.line, this.passed] = [text.slice(lineStart), to];
    if (this.line.length > READ_BYTES)
      [this.line, this.passed] = [rest.slice(to) + text.slice(settled.length), 0];
    return Buffer.from(lines + rest.slice(from, to), 'latin1');
  }

  end(values: readonly string[]): Buffer {
    return this.push(Buffer.alloc(0), values, true);
  }
}

/** Writes asterisks over the values. The file keeps its length, so offsets into it still hold. */
export async function overwriteSecrets(path: string, values: readonly string[]): Promise<void> {
  const spellings = spellingsOf(values).map((each) => Buffer.from(each));
  const buffer = Buffer.alloc(READ_BYTES + OVERLAP + (spellings[0]?.length ?? 0));
  const file = await open(path, 'r+');
  try {
    let hasWritten = false;
    for (let position = 0, bytesRead = Infinity; bytesRead > READ_BYTES; position += READ_BYTES) {
      ({ bytesRead } = await file.read(buffer, 0, buffer.length, position));
      const bytes = buffer.subarray(0, bytesRead);
      let hasFound = false;
      for (const spelling of spellings) {
        for (let at = 0; (at = bytes.indexOf(spelling, at)) >= 0 && at < READ_BYTES; at += spelling.length) {
          bytes.fill('*', at, at + spelling.length);
          hasFound = hasWritten = true;
        }
        const coloured = bytes.includes(0x1b)
          ? colouredSpans(bytes.toString('latin1'), spelling.toString('latin1'))
          : [];
        for (const { start, end } of coloured) {
          bytes.fill('*', start, end);
          hasFound = hasWritten = true;
        }
      }
      if (hasFound) await file.write(bytes, 0, bytes.length, position);
    }
    if (hasWritten) await file.sync();
  } finally {
    await file.close();
  }
}
