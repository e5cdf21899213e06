/** Results go to standard output; progress and errors go to standard error. */
import { printable, printableJson } from '../../views/format.js';

export interface JsonFlag {
  readonly json?: boolean;
}

export function printResult({ json }: JsonFlag, value: unknown, text: () => string): void {
  process.stdout.write(`${json ? printableJson(value, 2) : printable(text())}\n`);
}
