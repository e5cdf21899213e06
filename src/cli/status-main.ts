/** `tritium status`, which prompts and scripts call often. Loading is most of its time, so it loads no other verb. */
import { runProgram } from './program.js';
import { status } from './status.js';
import { statusVerb } from './status-verb.js';

export function main(argv: readonly string[]): Promise<void> {
  return runProgram(argv, (verb) => statusVerb(verb).action(status));
}
