import { printResult, type JsonFlag } from '../shared/output.js';
import { SCRIPTS } from './scripts.js';

export function completion(shell: keyof typeof SCRIPTS, flags: JsonFlag): void {
  printResult(flags, { shell, script: SCRIPTS[shell] }, () => SCRIPTS[shell].trimEnd());
}
