/** What the commands share for input and output: argument parsers, help text, `--output` and printing. */
import { dirname } from 'node:path';
import { InvalidArgumentError, Option, type Command } from 'commander';
import { TritiumError } from '../../errors.js';
import { entryExists, pathIdentity } from '../../platform/files/paths.js';
import { isFolder } from '../../platform/run-folder.js';
import { printable, printableJson } from '../../views/format.js';

export const RUN = "a run's id, name or folder";
export const SEALED_PATH = 'a sealed output of the run, or a file or folder inside one';
export const ALWAYS_JSON = 'has no effect: the output is always JSON';

export function repeated(text: string, previous: readonly string[] = []): string[] {
  return [...previous, text];
}

export function numberThat(isValid: (value: number) => boolean, expected: string): (text: string) => number {
  return (text) => {
    const value = text.trim() === '' ? NaN : Number(text);
    if (Number.isFinite(value) && isValid(value)) return value;
    throw new InvalidArgumentError(`Give ${expected}.`);
  };
}

export function wholeNumberIn(min: number, max = Number.MAX_SAFE_INTEGER): (text: string) => number {
  const range = max === Number.MAX_SAFE_INTEGER ? `of at least ${min}` : `from ${min} to ${max}`;
  return (text) => {
    const value = /^\s*\d+\s*$/.test(text) ? Number(text) : NaN;
    if (value >= min && value <= max) return value;
    throw new InvalidArgumentError(`Give a whole number ${range}.`);
  };
}

export const wholeNumber = wholeNumberIn(0);
export const positiveNumber = numberThat((value) => value > 0, 'a number above 0');

export function reasonText(text: string): string {
  if (text.trim() !== '' && text.length <= 4000) return text;
  throw new InvalidArgumentError('Give a reason of at most 4,000 characters, to be recorded in the ledger.');
}

/** A key that is given twice takes its last value. */
export function setOption(): Option {
  const help = "give one of the plan's `params` another value; may be repeated";
  return new Option('--set <key=value>', help).argParser((text, previous?: Record<string, string>) => {
    const at = text.indexOf('=');
    if (at <= 0) throw new InvalidArgumentError('Give KEY=VALUE, such as lr=1e-3.');
    return { ...previous, [text.slice(0, at)]: text.slice(at + 1) };
  });
}

export function acceptEnvironmentOption(): Option {
  const help = 'go on although its Python or packages have changed, and record why';
  return new Option('--accept-environment <reason>', help).argParser(reasonText);
}

/** Adds the flags for what a verifier trusts, which must come from outside the ledger or bundle. */
export function withTrustFlags(command: Command): Command {
  return command
    .option('--key <key>', 'the verifier key that must have signed it, or a file that holds the key')
    .option('--anchor <file>', 'a signed head, kept earlier, that it must extend; may be repeated', repeated)
    .option('--policy <file>', 'a C2SP tlog-policy whose quorum of witnesses must have cosigned it');
}

/** Returns the absolute path of an `--output`, and refuses one that exists or has no parent folder. */
export function newPath(output: string): string {
  const path = pathIdentity(output);
  if (entryExists(path))
    throw new TritiumError('input', `${output} exists; choose another --output, or remove it`);
  if (!isFolder(dirname(path)))
    throw new TritiumError(
      'input',
      `${dirname(path)} is not a folder; create it, or choose another --output`,
    );
  return path;
}

export interface JsonFlag {
  readonly json?: boolean;
}

/** Prints a result to standard output, as JSON or as its lines of text. Progress and errors go to standard error. */
export function printResult(
  { json }: JsonFlag,
  value: unknown,
  text: () => string | readonly string[],
): void {
  process.stdout.write(`${json ? printableJson(value, 2) : printable([text()].flat().join('\n'))}\n`);
}
