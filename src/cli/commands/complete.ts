/**
 * The hidden command that the completion scripts call. It prints `files`, `folders`, or `words` followed by one
 * candidate per line, with a tab and its description. Loading a command's file can take half a second, so the
 * commands are read from a table that `npm run schemas` generates from the parser.
 */
import { readFileSync } from 'node:fs';
import type { Command } from 'commander';
import { packagePath } from '../../platform/installation.js';
import { ROW_STATES } from '../../projections/comparing/rows.js';
import type { RunStatus } from '../../projections/status.js';
import { oneLine, printable } from '../../views/format.js';
import { loadCommand } from '../shared/command.js';

export const COMMAND_TABLE = packagePath('schemas/commands.json');

/** Matched against the name that help gives a value. */
const RUNS = /^(run|other-run|filter)$/;
const KEYS = /^(column|comparison)$/;
const FOLDERS = /^(dir|folders?|base|merged|adapter)$/;
const FILES = /^(file|path|plan|bundle|model|key)$/;

/** An argument, or the value of a flag. */
interface Value {
  readonly name: string;
  readonly choices?: readonly string[];
  readonly variadic?: boolean;
}

interface CommandSpec {
  readonly name: string;
  readonly description: string;
  readonly arguments: readonly Value[];
  readonly flags: readonly { name: string; description: string; value?: Value }[];
  readonly commands: readonly CommandSpec[];
}

type Candidate = readonly [word: string, description: string];
type Answer = readonly Candidate[] | 'files' | 'folders';

/** Loads a command and its subcommands, and returns their part of the table. */
export async function describeCommand(command: Command): Promise<CommandSpec> {
  const help = command.createHelp();
  const commands = [];
  for (const each of help.visibleCommands(command)) {
    await loadCommand(command, [each.name()]);
    commands.push(await describeCommand(each));
  }
  return {
    name: command.name(),
    description: command.description(),
    arguments: command.registeredArguments.map((each) => ({
      name: each.name(),
      choices: each.argChoices,
      variadic: each.variadic || undefined,
    })),
    flags: help.visibleOptions(command).map(({ long = '', description, flags, argChoices }) => {
      const name = /<(\w+)/.exec(flags)?.[1];
      return { name: long, description, ...(name !== undefined && { value: { name, choices: argChoices } }) };
    }),
    commands,
  };
}

async function readRuns(run: string): Promise<RunStatus[]> {
  const { withReader } = await import('../../client/ledger-reader.js');
  return withReader((reader) => reader.status({ run }).runs);
}

/** Offers names. Ids are offered where several runs share a name, or where the prefix matches no name. */
async function runCandidates(prefix: string): Promise<Answer> {
  const { listRuns } = await import('../../client/list-runs.js');
  const all = await listRuns({}, ({ rows }) => rows.toReversed());
  const current = all.filter(({ closed }) => closed === null || closed === 'cancelled');
  const counts = new Map<string, number>();
  for (const { name } of current) counts.set(name, (counts.get(name) ?? 0) + 1);
  const isShared = (name: string): boolean => counts.get(name) !== 1;
  const named = current
    .map(({ id, name, state, folder }): Candidate =>
      isShared(name) ? [id, `${name} in ${folder}`] : [name, state],
    )
    .filter(([word]) => word.startsWith(prefix));
  if (named.length > 0 || prefix === '') return named;
  const byId = all.filter(({ id }) => id.startsWith(prefix));
  return byId.length > 0 ? byId.map(({ id, name }) => [id, name]) : 'files';
}

/** Completes the last item of a list such as `loss,-lr`. */
function listCandidates(words: readonly string[], prefix: string): Answer {
  const typed = /^(.*,)?-?/s.exec(prefix)?.[0] ?? '';
  return words.map((word) => [typed + word, '']);
}

async function keyTitles(): Promise<string[]> {
  const { listRuns } = await import('../../client/list-runs.js');
  return listRuns({}, ({ index }) => index.titles());
}

async function valueCandidates(value: Value, prefix: string, run: string | undefined): Promise<Answer> {
  if (value.choices) return value.choices.map((choice) => [choice, '']);
  if (RUNS.test(value.name)) return runCandidates(prefix);
  if (KEYS.test(value.name)) return listCandidates(await keyTitles(), prefix);
  if (value.name === 'states') return listCandidates(ROW_STATES, prefix);
  if (value.name === 'stage' && run !== undefined)
    return (await readRuns(run)).flatMap(({ stages }) =>
      stages.map(({ name, state }): Candidate => [name, state]),
    );
  if (FOLDERS.test(value.name)) return 'folders';
  return FILES.test(value.name) ? 'files' : [];
}

/** Walks the table along the finished arguments, to find what the one being typed can be. */
async function candidatesAfter(typed: readonly string[], prefix: string): Promise<Answer> {
  let command = JSON.parse(readFileSync(COMMAND_TABLE, 'utf8')) as CommandSpec;
  const operands: string[] = [];
  let flagValue: Value | undefined;
  for (const arg of typed) {
    if (flagValue) flagValue = undefined;
    else if (arg.startsWith('-')) flagValue = command.flags.find(({ name }) => name === arg)?.value;
    else if (command.commands.length === 0) operands.push(arg);
    else if (arg !== 'help') command = command.commands.find(({ name }) => name === arg) ?? command;
  }
  const isFlag = prefix.startsWith('-');
  const argument = command.arguments[operands.length] ?? command.arguments.find(({ variadic }) => variadic);
  const value = flagValue ?? (isFlag ? undefined : argument);
  if (value) return valueCandidates(value, prefix, operands[0]);
  const listed = command.commands.length > 0 && !isFlag ? command.commands : command.flags;
  return listed.map(({ name, description }) => [name, description]);
}

async function complete(args: string[]): Promise<void> {
  const [, flag, prefix = ''] = /^(?:(--[^=]+)=)?(.*)$/s.exec(args.at(-1) ?? '') ?? [];
  const answer = await candidatesAfter([...args.slice(0, -1), ...(flag === undefined ? [] : [flag])], prefix);
  const lines = (typeof answer === 'string' ? [] : answer)
    .filter(([word]) => word.startsWith(prefix) && !/\p{Cc}/u.test(word))
    .map(([word, description]) => `${word}\t${printable(oneLine(description))}`);
  process.stdout.write(`${[typeof answer === 'string' ? answer : 'words', ...lines].join('\n')}\n`);
}

export function define(command: Command): void {
  command.argument('[args...]').action(complete);
}
