/** Answers the near misses of `tritium run`, before anything is created. */
import { existsSync, statSync } from 'node:fs';
import { delimiter, resolve } from 'node:path';
import { TritiumError } from '../../errors.js';
import { findTokens, maskTokens } from '../../formats/credentials.js';
import { MIN_SECRET_LENGTH } from '../../formats/masking.js';
import { shellWord } from '../../formats/shell.js';
import { isShellText } from '../../plan/one-line/text.js';

const PLAN_FILE = /\.(ya?ml|json)$/i;
const STREAM = /^(-|\/dev\/stdin|\/(dev|proc\/self)\/fd\/\d+)$/;
const INTERPRETERS: Readonly<Record<string, string>> = { py: 'python', sh: 'bash' };

export const USAGE =
  'give a plan file, or a command after `--`, as in `tritium run --budget 1h -- python train.py`';

function isProgram(word: string): boolean {
  const folders = word.includes('/') ? ['.'] : (process.env.PATH ?? '').split(delimiter);
  return folders.some((folder) => {
    const stats = existsSync(resolve(folder, word)) ? statSync(resolve(folder, word)) : undefined;
    return stats?.isFile() === true && (stats.mode & 0o111) !== 0;
  });
}

function interpreterOf(word: string): string | undefined {
  return INTERPRETERS[/\.(py|sh)$/.exec(word)?.[1] ?? ''];
}

function lineText(words: readonly string[]): string {
  return maskTokens(words.map((word) => (/^[\w./=:,+@-]+$/.test(word) ? word : shellWord(word))).join(' '));
}

export function isPlanFile(word: string): boolean {
  return PLAN_FILE.test(word);
}

/** Says how to write the line, if `first` begins a command although no `--` came before it. `typed` follows `run`. */
export function missingDashes(first: string | undefined, typed: readonly string[]): string | undefined {
  if (first === undefined || isPlanFile(first) || typed.includes('--')) return undefined;
  const interpreter = interpreterOf(first);
  if (interpreter === undefined && !isProgram(first)) return undefined;
  const at = typed.indexOf(first);
  const start = isProgram(first) || interpreter === undefined ? [] : [interpreter];
  return `${first} is no plan; to run it, put \`--\` before the command: tritium run ${lineText([...typed.slice(0, at), '--', ...start, ...typed.slice(at)])}`;
}

export function refuseStream(path: string): void {
  if (!STREAM.test(path)) return;
  throw new TritiumError(
    'input',
    `a plan cannot come from standard input or a pipe, since its file says where the run works and which run to resume; save it in your project, or ${USAGE.replace('give a plan file, or', 'give')}`,
  );
}

export function checkProgram(command: readonly string[]): void {
  const [program = ''] = command;
  if (isShellText(command) || /^[A-Za-z_]\w*=/.test(program) || isProgram(program)) return;
  const interpreter = interpreterOf(program);
  let remedy = 'correct it, or activate its environment';
  if (interpreter !== undefined) remedy = `write \`-- ${lineText([interpreter, ...command])}\``;
  else if (program.startsWith('-')) remedy = "tritium's own flags go before `--`";
  else if (!program.includes('/') && isProgram(`./${program}`)) remedy = `write ./${program}`;
  const where = program.includes('/') ? 'executable file' : 'program on your PATH';
  throw new TritiumError('input', `${lineText([program])} is no ${where}; ${remedy}`);
}

export function refuseCredentials(command: readonly string[], secrets: readonly string[] = []): void {
  const text = command.join(' ');
  const values = secrets
    .map((name) => process.env[name] ?? '')
    .filter(({ length }) => length >= MIN_SECRET_LENGTH);
  if (findTokens(text).length === 0 && !values.some((value) => text.includes(value))) return;
  throw new TritiumError(
    'input',
    `the command seems to hold a token or password, and is stored and signed; export that as a variable and add --secret NAME. To pass it as an argument, quote the whole command: -- 'python train.py --token "$NAME"'`,
  );
}
