/** What the start of a program's file says about how it runs. */
import { dirname, join } from 'node:path';
import { simpleCommands } from '../plan/shell/script.js';
import { cachedByStamp, headOf, realPath } from './files.js';

export interface Header {
  /** The words that run the file. A binary has none. */
  readonly interpreter?: readonly string[];
  readonly isPyenvShim: boolean;
}

export const headerOf = cachedByStamp((path): Header => {
  const head = headOf(path) ?? '';
  const first = /^#!(.*)/.exec(head)?.[1];
  if (first === undefined) return { isPyenvShim: false };
  // pip and uv start Python from the second line when its path is too long for the first, or is relative.
  const second = /^#!.*\n'''exec' (.*) "\$0" "\$@"/.exec(head)?.[1];
  const python = second?.includes('dirname')
    ? join(dirname(realPath(path)), 'python')
    : second?.replace(/["']/g, '');
  return {
    interpreter: python === undefined ? first.trim().split(/\s+/) : [python],
    isPyenvShim: /^exec .*pyenv"? exec /m.test(head),
  };
});

/** The commands of a shell script, or undefined if it cannot be read or parsed. */
export const commandsIn = cachedByStamp((path) => simpleCommands(headOf(path) ?? ''));
