/** Turns a corpus file's bytes into text, with every kind of line ending turned into `\n`. */
import { errorCode, TritiumError } from '../../../../errors.js';
import { encodingOf } from '../../../../platform/files/text.js';
import { byteChunks, type OpenedFile } from './bytes.js';

export const MAX_LINE_LENGTH = 128 << 20;

function linesBefore(mark: string, text: string): number {
  return (text.split(mark, 1)[0] ?? '').split('\n').length - 1;
}

/** Returns a function that decodes each chunk in turn, and is called with none at the end. */
function chunkDecoder(path: string, start: Buffer): (bytes?: Buffer) => string {
  const strict = new TextDecoder(encodingOf(start), { fatal: true });
  // The lenient decoder locates the error when the strict one fails.
  const lenient = new TextDecoder(encodingOf(start));
  let line = 1;
  let afterReturn = false;
  return (bytes) => {
    const options = { stream: bytes !== undefined };
    const decoded = lenient.decode(bytes, options);
    const text = (afterReturn ? decoded.replace(/^\n/, '') : decoded).replace(/\r\n?/g, '\n');
    const refusal = (mark: string, problem: string) =>
      new TritiumError(
        'input',
        `${path}:${line + linesBefore(mark, text)}: ${problem}; save the file as UTF-8`,
      );
    try {
      strict.decode(bytes, options);
    } catch (error) {
      if (errorCode(error) !== 'ERR_ENCODING_INVALID_ENCODED_DATA') throw error;
      throw refusal('\ufffd', 'this is not UTF-8 text');
    }
    if (text.includes('\0')) throw refusal('\0', 'this holds NUL bytes, so it is not plain text');
    line += linesBefore('\0', text);
    if (decoded !== '') afterReturn = decoded.endsWith('\r');
    return text;
  };
}

/** Yields an uncompressed file's text in pieces. */
export function* readPieces(path: string): Generator<string> {
  let decode: ReturnType<typeof chunkDecoder> | undefined;
  for (const bytes of byteChunks(path)) yield (decode ??= chunkDecoder(path, bytes))(bytes);
  decode?.();
}

export async function* decodePieces(path: string, { start, chunks }: OpenedFile): AsyncGenerator<string> {
  const decode = chunkDecoder(path, start);
  for await (const bytes of chunks) yield decode(bytes);
  decode();
}

/** Returns the first text of a file, for telling its format. Bad bytes are left for the reader to report. */
export function startingText({ start }: Pick<OpenedFile, 'start'>): string {
  return new TextDecoder(encodingOf(start)).decode(start).replace(/\r\n?/g, '\n');
}
