/** Makes a stream of a stage's own output safe for a terminal, and keeps its progress bars working. */
import { StringDecoder } from 'node:string_decoder';
import { printableOutput } from './format.js';
import { wantsColour, type Terminal } from './screen.js';

const CURSOR_UP = '\x1b[A';
/** Nested tqdm bars move up, Keras steps back, and rich hides the cursor. */
// eslint-disable-next-line no-control-regex -- these are what it looks for
const CURSOR_CONTROL = /(\x1b\[A|\x08|\x1b\[\?25[hl])/;

/** Returns a filter for successive chunks. A pipe or a file gets the exact bytes. */
export function terminalFilter(terminal: Terminal): (bytes: Buffer) => Buffer | string {
  if (!terminal.isTTY) return (bytes) => bytes;
  const decoder = new StringDecoder('utf8');
  // The cursor may go up only over lines that this stream wrote, so that it cannot overwrite what came before.
  let ownLines = 0;
  const shown = (part: string): string => {
    if (part === CURSOR_UP) return ownLines > 0 && ownLines-- > 0 ? part : '';
    if (CURSOR_CONTROL.test(part)) return part === '\b' ? part : '';
    ownLines += part.split('\n').length - 1;
    return printableOutput(part, wantsColour(terminal));
  };
  return (bytes) => decoder.write(bytes).split(CURSOR_CONTROL).map(shown).join('');
}
