/** What the shells' scripts call. It prints `words`, `files` or `folders`, and then each word with a tab and its meaning. */
import { Option, type Argument, type Command } from 'commander';
import type { RunStatus } from '../../projections/status.js';
import { oneLine, printable } from '../../views/format.js';
import { positionOf, type Position } from '../completion/position.js';
import { loadCommand } from '../shared/command.js';

type Candidate = readonly [word: string, meaning: string];
type Answer = readonly Candidate[] | 'files' | 'folders';

/** By the name that help gives the value. */
const FOLDERS = /^(dir|folders?|base|merged|adapter)$/;
const FILES = /^(file|path|plan|bundle|model|key)$/;

async function runsIn(run?: string): Promise<RunStatus[]> {
  const { withReader } = await import('../../client/ledger-reader.js');
  return withReader((reader) => reader.status({ run }).runs);
}

/** An id stands in for a name that several runs have, and is offered to whoever has begun to type one. */
async function runs(prefix: string): Promise<Answer> {
  const all = await runsIn();
  const current = all.filter(({ closed }) => closed === null || closed.as === 'cancelled');
  const isShared = (name: string): boolean => current.filter((run) => run.name === name).length > 1;
  const named = current
    .map(({ id, name, state, folder }): Candidate =>
      isShared(name) ? [id, `${name} in ${folder}`] : [name, state],
    )
    .filter(([word]) => word.startsWith(prefix));
  if (named.length > 0 || prefix === '') return named;
  const byId = all.filter(({ id }) => id.startsWith(prefix));
  return byId.length > 0 ? byId.map(({ id, name }) => [id, name]) : 'files';
}

async function values(slot: Argument | Option, { operands: [run], prefix }: Position): Promise<Answer> {
  const value = slot instanceof Option ? (/<(\w+)/.exec(slot.flags)?.[1] ?? '') : slot.name();
  if (slot.argChoices) return slot.argChoices.map((choice) => [choice, '']);
  if (value === 'run') return runs(prefix);
  if (slot.name() === 'stage' && run !== undefined)
    return (await runsIn(run)).flatMap(({ stages }) =>
      stages.map(({ name, state }): Candidate => [name, state]),
    );
  if (FOLDERS.test(value)) return 'folders';
  return FILES.test(value) ? 'files' : [];
}

async function answerAt(position: Position): Promise<Answer> {
  const { command, slot, prefix } = position;
  if (slot) return values(slot, position);
  const help = command.createHelp();
  if (command.commands.length > 0 && !prefix.startsWith('-'))
    return help.visibleCommands(command).map((verb) => [verb.name(), verb.description()]);
  return help.visibleOptions(command).map(({ long = '', description }) => [long, description]);
}

async function complete(words: string[], _flags: object, { parent }: Command): Promise<void> {
  await loadCommand(parent as Command, words.slice(0, -1));
  const position = positionOf(parent as Command, words);
  const answer = await answerAt(position);
  const lines = (typeof answer === 'string' ? [] : answer)
    .filter(([word]) => word.startsWith(position.prefix) && !/\p{Cc}/u.test(word))
    .map(([word, meaning]) => `${word}\t${printable(oneLine(meaning))}`);
  process.stdout.write(`${[typeof answer === 'string' ? answer : 'words', ...lines].join('\n')}\n`);
}

export function define(command: Command): void {
  command.argument('[words...]').action(complete);
}
